#include "kernels/blend.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/blend.cc"
#include <hwy/foreach_target.h>

#include "kernels/dispatch.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {

void blend_rows(const std::byte* x, std::span<const Tap> taps, float* y, int64_t length) {
  lanes::for_each(length, [&](int64_t i, auto at) EBB_LAMBDA {
    lanes::Floats sum = lanes::splat(0);
    // Not fused, so that the bits are those of the loop for strided rows.
    for (const Tap& tap : taps) {
      sum = sum + lanes::splat(static_cast<float>(tap.weight)) *
                      at.load(reinterpret_cast<const float*>(x + tap.offset) + i);
    }
    at.store(sum, y + i);
  });
}

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

void blend_rows(const std::byte* x, std::span<const Tap> taps, float* y, int64_t length) {
  static const auto kernel = EBB_DISPATCH(blend_rows);
  kernel(x, taps, y, length);
}

}  // namespace ebb::kernels
#endif
