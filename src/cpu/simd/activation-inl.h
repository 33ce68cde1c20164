// Applies an Activation to vectors, with the same bits as the separate operator. Included once per target.
#if defined(EBB_KERNELS_ACTIVATION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EBB_KERNELS_ACTIVATION_INL_H_
#undef EBB_KERNELS_ACTIVATION_INL_H_
#else
#define EBB_KERNELS_ACTIVATION_INL_H_
#endif

#include "cpu/elementwise/activation.h"
#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {

/// For a kind known at compile time.
template <Activation::Kind kKind>
HWY_INLINE Floats activate(Floats x, [[maybe_unused]] float alpha, [[maybe_unused]] float beta) {
  using enum Activation::Kind;
  if constexpr (kKind == kRelu) return math::at_least(x, splat(0));
  if constexpr (kKind == kClamp) return math::clamp(x, alpha, beta);
  if constexpr (kKind == kLeakyRelu) return hn::IfThenElse(x > splat(0), x, x * splat(alpha));
  if constexpr (kKind == kSigmoid) return math::sigmoid(x);
  if constexpr (kKind == kTanh) return math::tanh(x);
  if constexpr (kKind == kGelu) return math::gelu(x);
  if constexpr (kKind == kGeluTanh) return math::gelu_tanh(x);
  if constexpr (kKind == kSilu) return math::silu(x);
  if constexpr (kKind == kHardSigmoid) return math::clamp(math::polynomial(x, beta, alpha), 0, 1);
  if constexpr (kKind == kHardSwish) return x * math::clamp(math::polynomial(x, 0.5F, 1.0F / 6), 0, 1);
  return x;
}

/// GELU is so long a chain of steps that a core overlaps few of them. Its two halves, one after the other,
/// are a quarter faster.
HWY_INLINE void gelu_rows(float* data, int64_t rows, int64_t length, int64_t step) {
  constexpr int64_t kWidth = 64, kHeight = 12;
  HWY_ALIGN float slopes[kHeight][kWidth];
  for (int64_t top = 0; top < rows; top += kHeight) {
    for (int64_t left = 0; left < length; left += kWidth) {
      const auto for_each = [&](const auto& body) EBB_LAMBDA {
        for (int64_t r = 0; r < std::min(kHeight, rows - top); ++r) {
          float* const row = data + (top + r) * step + left;
          lanes::for_each(std::min(kWidth, length - left),
                          [&](int64_t i, auto at) EBB_LAMBDA { body(row + i, slopes[r] + i, at); });
        }
      };
      for_each([](const float* x, float* slope, auto at)
                   EBB_LAMBDA { lanes::Whole().store(math::tail_slope(hn::Abs(at.load(x))), slope); });
      for_each([](float* x, const float* slope, auto at) EBB_LAMBDA {
        at.store(math::gelu_from_slope(at.load(x), lanes::Whole().load(slope)), x);
      });
    }
  }
}

/// In place, on `rows` rows of `length` floats that start `step` apart. It is not inlined, so that a
/// micro-kernel stays small: that clamps in registers, and calls this for the costlier kinds while its
/// results are in the L1 cache.
[[maybe_unused]] static HWY_NOINLINE void activate_rows(const Activation& activation, float* data,
                                                        int64_t rows, int64_t length, int64_t step) {
  const float alpha = activation.alpha, beta = activation.beta;
  const auto run = [&]<Activation::Kind kKind>() EBB_LAMBDA {
    for (int64_t r = 0; r < rows; ++r) {
      float* row = data + r * step;
      lanes::for_each(length, [&](int64_t i, auto at) EBB_LAMBDA {
        at.store(activate<kKind>(at.load(row + i), alpha, beta), row + i);
      });
    }
  };
  switch (activation.kind) {
    using enum Activation::Kind;
    case kNone: return;
    case kRelu: return run.template operator()<kRelu>();
    case kClamp: return run.template operator()<kClamp>();
    case kLeakyRelu: return run.template operator()<kLeakyRelu>();
    case kSigmoid: return run.template operator()<kSigmoid>();
    case kTanh: return run.template operator()<kTanh>();
    case kGelu: return gelu_rows(data, rows, length, step);
    case kGeluTanh: return run.template operator()<kGeluTanh>();
    case kSilu: return run.template operator()<kSilu>();
    case kHardSigmoid: return run.template operator()<kHardSigmoid>();
    case kHardSwish: return run.template operator()<kHardSwish>();
  }
}

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
