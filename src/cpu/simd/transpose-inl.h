// Transposes a square of floats on its way into registers. Included once per target.
#if defined(EBB_KERNELS_TRANSPOSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EBB_KERNELS_TRANSPOSE_INL_H_
#undef EBB_KERNELS_TRANSPOSE_INL_H_
#else
#define EBB_KERNELS_TRANSPOSE_INL_H_
#endif

#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE::lanes {

/// Reads `count` vectors that lie `stride` apart. Element i of the n-th goes to lane n of square[i], and the
/// lanes from `count` on are zero.
HWY_INLINE void load_transposed(const float* from, int64_t stride, int64_t count, auto access,
                                Floats (&square)[kCount]) {
#pragma GCC unroll 16
  for (int64_t n = 0; n < kCount; ++n) square[n] = n < count ? access.load(from + n * stride) : splat(0);
  // Each round rotates the bits of an element's index by one, so log2(kCount) of them swap row and lane.
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (int64_t done = 1; done < kCount; done *= 2) {
    Floats next[kCount];
#pragma GCC unroll 8
    for (int64_t n = 0; n < kCount / 2; ++n) {
      next[n] = hn::ConcatEven(Tag(), square[2 * n + 1], square[2 * n]);
      next[n + kCount / 2] = hn::ConcatOdd(Tag(), square[2 * n + 1], square[2 * n]);
    }
#pragma GCC unroll 16
    for (int64_t n = 0; n < kCount; ++n) square[n] = next[n];
  }
#endif
}

#if HWY_TARGET == HWY_AVX2
// Shuffles across the halves of a register are slow, so the loads do that part.
HWY_INLINE void load_transposed(const float* from, int64_t stride, int64_t count, Whole,
                                Floats (&square)[kCount]) {
  const Tag d;
  const hn::Half<Tag> half;
#pragma GCC unroll 2
  for (int64_t row = 0; row < kCount; row += 4) {
    const auto column = [&](int64_t n) EBB_LAMBDA {
      return n < count ? hn::LoadU(half, from + n * stride + row) : hn::Zero(half);
    };
    const auto pair = [&](int64_t n) EBB_LAMBDA { return hn::Combine(d, column(n + 4), column(n)); };
    const Floats first = pair(0), second = pair(1), third = pair(2), fourth = pair(3);
    const Floats even_low = hn::InterleaveLower(d, first, third),
                 even_high = hn::InterleaveUpper(d, first, third);
    const Floats odd_low = hn::InterleaveLower(d, second, fourth),
                 odd_high = hn::InterleaveUpper(d, second, fourth);
    square[row] = hn::InterleaveLower(d, even_low, odd_low);
    square[row + 1] = hn::InterleaveUpper(d, even_low, odd_low);
    square[row + 2] = hn::InterleaveLower(d, even_high, odd_high);
    square[row + 3] = hn::InterleaveUpper(d, even_high, odd_high);
  }
}
#endif

}  // namespace ebb::kernels::HWY_NAMESPACE::lanes
HWY_AFTER_NAMESPACE();

#endif
