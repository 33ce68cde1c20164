// Elementary functions on vectors of float. Included once per target.
//
// Each is defined for every input: NaN gives NaN, infinities give what the formula gives in IEEE arithmetic,
// and denormals are honoured. The errors are upper bounds, which tests/cpu/math_test.cc holds them to.
// Coefficients are minimax fits, lowest degree first.
#if defined(EBB_KERNELS_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EBB_KERNELS_MATH_INL_H_
#undef EBB_KERNELS_MATH_INL_H_
#else
#define EBB_KERNELS_MATH_INL_H_
#endif

#include <limits>

#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE::math {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kLog2E = 1.44269504F;
// ln 2 in two parts. The first is short, so that its product with an exponent is exact.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;
// Adding this to a small float rounds it to an integer, and leaves that plus the exponent's bias in the low
// bits of the sum.
inline constexpr float kRounder = 0x1.8p23F + 127;

HWY_INLINE Floats polynomial(Floats x, float constant, auto... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(constant));
  }
}

/// max(x, low) and min(x, high), keeping a NaN in x. Only x86's instructions do that by themselves.
HWY_INLINE Floats at_least(Floats x, Floats low) {
  if constexpr (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3) return hn::Max(low, x);
  return hn::IfThenElse(x < low, low, x);
}
HWY_INLINE Floats at_most(Floats x, Floats high) {
  if constexpr (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3) return hn::Min(high, x);
  return hn::IfThenElse(x > high, high, x);
}
HWY_INLINE Floats clamp(Floats x, float low, float high) {
  return at_most(at_least(x, splat(low)), splat(high));
}

/// NaN if either is NaN.
HWY_INLINE Floats maximum(Floats a, Floats b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
HWY_INLINE Floats minimum(Floats a, Floats b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }

/// 2^n from n + kRounder, for n in [-126, 127].
HWY_INLINE Floats power_of_two(Floats rounded) {
  const lanes::Tag d;
  return hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), rounded)));
}

/// x * 2^n for a whole n in [-252, 254], rounded once.
HWY_INLINE Floats scale(Floats x, Floats n) {
#if HWY_TARGET == HWY_AVX3
  return Floats{_mm512_maskz_scalef_ps(0xFFFF, x.raw, n.raw)};
#else
  const Floats rounder = splat(kRounder);
  const Floats half = hn::MulAdd(n, splat(0.5F), rounder);
  return x * power_of_two(half) * power_of_two(n - (half - rounder) + rounder);
#endif
}

/// `scale` in the lanes of the mask, and zero in the others, whatever x and n are there.
HWY_INLINE Floats scale_or_zero(hn::Mask<lanes::Tag> mask, Floats x, Floats n) {
#if HWY_TARGET == HWY_AVX3
  return Floats{_mm512_maskz_scalef_ps(mask.raw, x.raw, n.raw)};
#else
  return hn::IfThenElseZero(mask, scale(hn::IfThenElseZero(mask, x), n));
#endif
}

/// Range reduction: x - n ln 2, where n is set to the whole number nearest to x / ln 2.
HWY_INLINE Floats reduce(Floats x, Floats& n) {
  n = hn::MulAdd(x, splat(kLog2E), splat(kRounder)) - splat(kRounder);
  return hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
}

/// exp(r) - 1 - r + `start` for a reduced r. Estrin's scheme, since latency limits these loops.
HWY_INLINE Floats exp_series(Floats r, Floats start) {
  const Floats square = r * r;
  const Floats high = hn::MulAdd(square, splat(0.0013870646F), polynomial(r, 0.041667435F, 0.00836626F));
  return hn::MulAdd(square, hn::MulAdd(square, high, polynomial(r, 0.49999997F, 0.16666546F)), start);
}

/// exp(x - n ln 2) - 1, with n as for `reduce`.
HWY_INLINE Floats reduced_expm1(Floats x, Floats& n) {
  const Floats r = reduce(x, n);
  return exp_series(r, r);
}

/// exp(x) for x <= 89, which is all that softmax and sigmoid need.
HWY_INLINE Floats exp_bounded(Floats x) {
  Floats n;
  const Floats r = reduce(x, n);
  const Floats series = exp_series(r, r + splat(1));
  // The usual case has a shorter way to the same bits.
  if (HWY_TARGET != HWY_AVX3 && HWY_LIKELY(hn::AllTrue(lanes::Tag(), hn::Abs(x) < splat(87))))
    return series * power_of_two(n + splat(kRounder));
  // Results that round to zero are made so directly: an underflowing product is very slow on some CPUs.
  return scale_or_zero(hn::Not(x < splat(-103.98F)), series, n);
}

/// 2^(a b + shift) for a whole `shift`, as a factor near one, and a `power` of two that is zero for an
/// exponent of -127 and infinite for 128. The exponent must not round to beyond those. It is within 2e-7 of
/// the result.
HWY_INLINE Floats quick_exp2(Floats a, Floats b, float shift, Floats& power) {
  const Floats rounded = hn::MulAdd(a, b, splat(kRounder + shift));
  power = power_of_two(rounded);
  const Floats f = hn::MulSub(a, b, rounded - splat(kRounder + shift));
  return polynomial(f, 1.0F, 0.693147F, 0.24022247F, 0.055507112F, 0.009671294F, 0.0013269407F);
}

/// exp(x) for x <= 0, where denormals may count as zero. Its further error is that of rounding x once more.
HWY_INLINE Floats exp_flushed(Floats x) {
  Floats power;
  const Floats factor = quick_exp2(at_least(x, splat(-88)), splat(kLog2E), 0, power);
  return factor * power;
}

/// 1.5 ulp.
HWY_INLINE Floats exp(Floats x) { return exp_bounded(at_most(x, splat(89))); }

/// 2.5 ulp.
HWY_INLINE Floats expm1(Floats x) {
  Floats n;
  const Floats fraction = reduced_expm1(clamp(x, -18, 89), n);
  // 2^n fraction + (2^n - 1), at half the size, because n can be 128.
  const Floats power = power_of_two(n + splat(kRounder - 1));
  const Floats half = hn::MulAdd(power, fraction, power - splat(0.5F));
  return hn::IfThenElse(hn::Abs(x) < splat(0x1p-25F), x, half + half);
}

/// 1.5 ulp.
HWY_INLINE Floats log(Floats x) {
  const lanes::Tag d;
  const hn::RebindToUnsigned<decltype(d)> du;
  const hn::RebindToSigned<decltype(d)> di;
  const auto denormal = x < splat(0x1p-126F);
  // x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2.
  const auto root_half = hn::Set(du, 0x3F3504F3);
  const auto bits = hn::BitCast(du, hn::IfThenElse(denormal, x * splat(0x1p23F), x)) - root_half;
  const Floats f = hn::BitCast(d, hn::And(bits, hn::Set(du, 0x7FFFFF)) + root_half) - splat(1);
  const Floats n =
      hn::ConvertTo(d, hn::ShiftRight<23>(hn::BitCast(di, bits))) - hn::IfThenElseZero(denormal, splat(23));
  const Floats curve = polynomial(f, -0.49999988F, 0.33333322F, -0.250016F, 0.20002198F, -0.16609018F,
                                  0.14178015F, -0.13239127F, 0.12923475F, -0.07652549F);
  Floats y = hn::MulAdd(n, splat(kLn2High), f + hn::MulAdd(f * f, curve, n * splat(kLn2Low)));
  y = hn::IfThenElse(x < splat(kInfinity), y, x);
  y = hn::IfThenElse(x == hn::Zero(d), splat(-kInfinity), y);
  return hn::IfThenElse(x < hn::Zero(d), splat(std::numeric_limits<float>::quiet_NaN()), y);
}

/// 2 ulp.
HWY_INLINE Floats log1p(Floats x) {
  const Floats one = splat(1);
  const Floats sum = x + one;
  const Floats lost = (x - (sum - one)) / sum;  // What rounding took from the sum, to first order.
  return hn::IfThenElse(sum == one, x, log(sum) + hn::IfThenZeroElse(hn::IsNaN(lost), lost));
}

/// 3 ulp.
HWY_INLINE Floats tanh(Floats x) {
  Floats n;
  const Floats size = at_most(hn::Abs(x), splat(10));
  const Floats fraction = reduced_expm1(size + size, n);
  const Floats power = power_of_two(n + splat(kRounder));
  const Floats rise = hn::MulAdd(power, fraction, power - splat(1));
  return hn::CopySignToAbs(rise / (rise + splat(2)), x);
}

/// 3 ulp.
HWY_INLINE Floats sigmoid(Floats x) {
  const Floats one = splat(1);
  const Floats small = exp_bounded(hn::Or(x, splat(-0.0F)));
  return hn::IfThenElse(x < splat(0), small, one) / (one + small);
}

/// a * sigmoid(b), within 2e-7 |a|. Cheaper than the product, since a tiny sigmoid may count as zero.
HWY_INLINE Floats gate(Floats a, Floats b) {
  Floats power;
  const Floats factor = quick_exp2(clamp(b, -89, 20), splat(-kLog2E), 0, power);
  return a / hn::MulAdd(factor, power, splat(1));
}

/// The largest |x| that `sine` takes.
inline constexpr float kSineLimit = 100000;

/// sin(x), or cos(x), to 3 ulp. It needs a fused multiply-add.
template <bool kCosine>
HWY_INLINE Floats sine(Floats x) {
  const lanes::Tag d;
  const Floats size = hn::Abs(x);
  // size = n pi + r, or (n - 1/2) pi + r, with |r| about pi/2 at most. The result is sin(r) times (-1)^n.
  const Floats rounder = splat(0x1.8p23F);
  const Floats rounded = hn::MulAdd(size, splat(0.318309886F), splat(kCosine ? 0.5F : 0)) + rounder;
  const Floats turns = rounded - rounder - splat(kCosine ? 0.5F : 0);
  Floats r = size;
  for (const float part_of_pi : {0x1.921fb6p1F, -0x1.777a5cp-24F, -0x1.ee59dap-49F})
    r = hn::NegMulAdd(turns, splat(part_of_pi), r);
  const Floats square = r * r;
  const Floats y = hn::MulAdd(
      r * square, polynomial(square, -0.16666658F, 0.00833303F, -0.00019806842F, 2.5994657e-06F), r);
  const Floats odd =
      hn::BitCast(d, hn::ShiftLeft<31>(hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), rounded)));
  return hn::Xor(y, kCosine ? odd : hn::Xor(odd, hn::Xor(x, size)));
}

/// Where `normal_tail` becomes zero.
inline constexpr float kEndOfTail = 10.867F;

/// log2(2 normal_tail(t)) / t, up to kEndOfTail. That logarithm is nearly a parabola, so a short polynomial
/// serves and nothing is divided.
HWY_INLINE Floats tail_slope(Floats t) {
  return polynomial(at_most(t, splat(kEndOfTail)), -1.1511073F, -0.4591829F, -0.052593466F, 0.0072318455F,
                    -0.00028552135F, -0.00011738774F, 2.3590848e-05F, -1.4304012e-06F);
}

/// The chance that a standard normal variable exceeds t >= 0, to within 1e-7.
HWY_INLINE Floats normal_tail(Floats t) {
  Floats power;
  const Floats factor = quick_exp2(tail_slope(t), at_most(t, splat(kEndOfTail)), -1, power);
  return factor * power;
}

HWY_INLINE Floats normal_cdf(Floats x) {
  const Floats tail = normal_tail(hn::Abs(x));
  return hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

/// 2.5 ulp.
HWY_INLINE Floats erf(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats near = hn::MulAdd(size,
                                 polynomial(size * size, 0.12837917F, -0.37612626F, 0.11283579F,
                                            -0.026853347F, 0.0051871617F, -0.0007997839F, 7.806804e-05F),
                                 size);
  const Floats far = hn::NegMulAdd(splat(2), normal_tail(size * splat(1.41421356F)), splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(1), near, far), x);
}

/// The second half of `gelu`, given `tail_slope(|x|)`.
HWY_INLINE Floats gelu_from_slope(Floats x, Floats slope) {
  const Floats size = hn::Abs(at_most(x, splat(kEndOfTail)));  // Or infinity would meet a tail of zero.
  Floats power;
  const Floats factor = quick_exp2(slope, at_most(size, splat(kEndOfTail)), -1, power);
  return hn::NegMulAdd(size * power, factor, at_least(x, splat(0)));
}

/// Within 2e-7 |x|.
HWY_INLINE Floats gelu(Floats x) { return gelu_from_slope(x, tail_slope(hn::Abs(x))); }

/// gelu_tanh(x) is x * sigmoid(x * (kGeluLinear + kGeluCubic * x^2)).
inline constexpr float kGeluLinear = 1.59576912F;
inline constexpr float kGeluCubic = 0.0713548163F;

/// Within 2e-7 |x|.
HWY_INLINE Floats gelu_tanh(Floats x) { return gate(x, x * polynomial(x * x, kGeluLinear, kGeluCubic)); }

/// Within 2e-7 |x|.
HWY_INLINE Floats silu(Floats x) { return gate(x, x); }

}  // namespace ebb::kernels::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
