#include "cpu/elementwise/quantize.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "core/threads/parallel.h"
#include "cpu/costs.h"

#include "cpu/simd/targets.h"

#include "cpu/simd/requantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {

using lanes::Tag;

// How far x reaches below zero and above it. NaN counts as zero, so that it spoils no other element.
std::pair<float, float> reach(const float* x, int64_t count) {
  const auto value = [&](int64_t i, auto at) EBB_LAMBDA { return at.load(x + i); };
  // Each keeps its first argument if the second is NaN.
  const auto lower = [](Floats bound, Floats v) EBB_LAMBDA { return math::at_most(bound, v); };
  const auto higher = [](Floats bound, Floats v) EBB_LAMBDA { return math::at_least(bound, v); };
  constexpr int64_t kCachedFloats = 2048;
  Floats least = splat(0), most = splat(0);
  for (int64_t begin = 0; begin < count; begin += kCachedFloats) {
    const int64_t end = std::min(count, begin + kCachedFloats);
    least = lower(least, lanes::reduce(begin, end, 0, value, lower));
    most = higher(most, lanes::reduce(begin, end, 0, value, higher));
  }
  return {-lanes::smallest(least), lanes::largest(most)};
}

void quantize(const float* x, int64_t count, Quantization quantization, uint8_t* bytes) {
  Requantizer({quantization.scale, quantization.zero_point})
      .store(count, [&](int64_t i, auto at) EBB_LAMBDA { return at.load(x + i); }, bytes);
}

template <class T>
void add_range(const ByteSum sum, int64_t begin, int64_t end) {
  const auto dequantized = [](const uint8_t* from, int64_t count, Dequantization how) EBB_LAMBDA {
    T buffer[lanes::kCount] = {};
    if (count < lanes::kCount) std::memcpy(buffer, from, static_cast<size_t>(count));
    const auto bytes =
        hn::LoadU(hn::Rebind<T, Tag>(), count < lanes::kCount ? buffer : reinterpret_cast<const T*>(from));
    const Floats level = hn::ConvertTo(Tag(), hn::PromoteTo(hn::RebindToSigned<Tag>(), bytes));
    return (level - splat(how.zero_point)) * splat(how.scale);
  };
  const auto value = [&](int64_t i, auto at) EBB_LAMBDA {
    return dequantized(sum.a + begin + i, at.count, sum.of_a) +
           dequantized(sum.b + begin + i, at.count, sum.of_b);
  };
  Requantizer(sum.requantization).store(end - begin, value, sum.result + begin);
}

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

void add_bytes(const ByteSum& sum, int64_t count) {
  const auto add = sum.is_signed ? EBB_DISPATCH(add_range<int8_t>) : EBB_DISPATCH(add_range<uint8_t>);
  parallel_for(count, costs::kCheapVectorGrain, [&](int64_t begin, int64_t end) { add(sum, begin, end); });
}

Quantization quantize_dynamically(const float* x, int64_t count, uint8_t* bytes) {
  std::atomic<float> below = 0, above = 0;
  const auto raise = [](std::atomic<float>& bound, float value) {
    float seen = bound.load();
    while (seen < value && !bound.compare_exchange_weak(seen, value)) {
    }
  };
  parallel_for(count, costs::kCheapVectorGrain, [&](int64_t begin, int64_t end) {
    const auto [down, up] = EBB_DISPATCH(reach)(x + begin, end - begin);
    raise(below, down);
    raise(above, up);
  });

  const float range = above + below;
  const float scale = range == 0 ? 1 : range / 255;
  const float zero_point = std::nearbyint(below / scale);
  const Quantization quantization{scale,
                                  static_cast<uint8_t>(zero_point > 0 ? std::min(zero_point, 255.0F) : 0)};
  parallel_for(count, costs::kCheapVectorGrain, [&](int64_t begin, int64_t end) {
    EBB_DISPATCH(quantize)(x + begin, end - begin, quantization, bytes + begin);
  });
  return quantization;
}

}  // namespace ebb::kernels
#endif
