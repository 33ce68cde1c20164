// Applies a Requantization to vectors. Included once per target.
#if defined(EBB_KERNELS_REQUANTIZE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EBB_KERNELS_REQUANTIZE_INL_H_
#undef EBB_KERNELS_REQUANTIZE_INL_H_
#else
#define EBB_KERNELS_REQUANTIZE_INL_H_
#endif

#include <algorithm>

#include "kernels/lanes-inl.h"
#include "kernels/math-inl.h"
#include "kernels/quantize.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

class Requantizer {
 public:
  HWY_INLINE explicit Requantizer(const Requantization& q)
      : divisor_(lanes::splat(q.divisor)),
        low_(lanes::splat(static_cast<float>(q.low - q.zero_point))),
        high_(lanes::splat(static_cast<float>(q.high - q.zero_point))),
        zero_point_(hn::Set(DU(), static_cast<uint32_t>(q.zero_point))) {}

  /// Stores the bytes of `value(index, access)` for the vectors that cover [0, length).
  template <class Value>
  HWY_INLINE void store(int64_t length, const Value& value, uint8_t* to) const {
    int64_t i = 0;
    // The chain of steps is longer than a core looks ahead, so several go side by side.
    for (; i + kSideBySide * lanes::kCount <= length; i += kSideBySide * lanes::kCount) {
      lanes::Floats steps[kSideBySide];
#pragma GCC unroll 4
      for (int v = 0; v < kSideBySide; ++v)
        steps[v] = value(i + v * lanes::kCount, lanes::Whole()) / divisor_;
#pragma GCC unroll 4
      for (lanes::Floats& step : steps) step = math::at_least(step, low_);
#pragma GCC unroll 4
      for (lanes::Floats& step : steps) step = math::at_most(step, high_);
#pragma GCC unroll 4
      for (int v = 0; v < kSideBySide; ++v) hn::StoreU(bytes_of(steps[v]), D8(), to + i + v * lanes::kCount);
    }
    lanes::for_each(length - i, [&](int64_t j, auto at) EBB_LAMBDA {
      const auto bytes = bytes_of(math::at_most(math::at_least(value(i + j, at) / divisor_, low_), high_));
      if (at.count == lanes::kCount) return hn::StoreU(bytes, D8(), to + i + j);
      uint8_t buffer[lanes::kCount];
      hn::StoreU(bytes, D8(), buffer);
      std::copy_n(buffer, int64_t{at.count}, to + i + j);
    });
  }

 private:
  using DU = hn::RebindToUnsigned<lanes::Tag>;
  using D8 = hn::Rebind<uint8_t, lanes::Tag>;
  static constexpr int kSideBySide = 4;

  HWY_INLINE hn::Vec<D8> bytes_of(lanes::Floats steps) const {
    // Adding this rounds a small number to an integer, which is left in the low bits.
    constexpr float kRounder = 0x1.8p23F;
    const auto level = hn::BitCast(DU(), steps + lanes::splat(kRounder)) + zero_point_;
    return hn::TruncateTo(D8(), hn::IfThenZeroElse(hn::RebindMask(DU(), hn::IsNaN(steps)), level));
  }

  lanes::Floats divisor_, low_, high_;
  hn::Vec<DU> zero_point_;
};

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
