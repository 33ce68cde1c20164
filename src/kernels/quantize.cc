#include "kernels/quantize.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "core/parallel.h"
#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantize.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using lanes::Floats;
using lanes::splat;
using lanes::Tag;

// How far x reaches below zero and above it.
std::pair<float, float> reach(const float* x, int64_t count) {
  Floats least = splat(0), most = splat(0);
  auto has_nan = hn::IsNaN(least);
  lanes::for_each(count, [&](int64_t i, auto at) EBB_LAMBDA {
    const Floats value = at.load(x + i);
    least = hn::Min(least, value);
    most = hn::Max(most, value);
    has_nan = hn::Or(has_nan, hn::IsNaN(value));
  });
  if (!hn::AllFalse(Tag(), has_nan)) return {NAN, NAN};
  return {-hn::GetLane(hn::MinOfLanes(Tag(), least)), hn::GetLane(hn::MaxOfLanes(Tag(), most))};
}

void quantize(const float* x, int64_t count, Quantization quantization, uint8_t* bytes) {
  const hn::Rebind<uint8_t, Tag> du8;
  lanes::for_each(count, [&](int64_t i, auto at) EBB_LAMBDA {
    const Floats level =
        hn::Round(at.load(x + i) / splat(quantization.scale)) + splat(quantization.zero_point);
    const Floats clamped = hn::IfThenElseZero(level > splat(0), hn::Min(level, splat(255)));
    uint8_t buffer[lanes::kCount];
    hn::StoreU(hn::DemoteTo(du8, hn::ConvertTo(hn::RebindToSigned<Tag>(), clamped)), du8, buffer);
    std::copy_n(buffer, int64_t{at.count}, bytes + i);
  });
}

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

Quantization quantize_dynamically(const float* x, int64_t count, uint8_t* bytes) {
  constexpr int64_t kGrain = 1 << 14;
  std::atomic<float> below = 0, above = 0;
  const auto raise = [](std::atomic<float>& bound, float value) {
    float seen = bound.load();
    while (!std::isnan(seen) && !(value <= seen) && !bound.compare_exchange_weak(seen, value)) {
    }
  };
  parallel_for(count, kGrain, [&](int64_t begin, int64_t end) {
    const auto [down, up] = EBB_DISPATCH(reach)(x + begin, end - begin);
    raise(below, down);
    raise(above, up);
  });

  const float range = above + below;
  const float scale = range == 0 ? 1 : range / 255;
  const float zero_point = std::nearbyint(below / scale);
  const Quantization quantization{scale,
                                  static_cast<uint8_t>(zero_point > 0 ? std::min(zero_point, 255.0F) : 0)};
  parallel_for(count, kGrain, [&](int64_t begin, int64_t end) {
    EBB_DISPATCH(quantize)(x + begin, end - begin, quantization, bytes + begin);
  });
  return quantization;
}

}  // namespace ebb::kernels
#endif
