#include "cpu/elementwise/fixed_point.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <type_traits>

#include "cpu/simd/targets.h"

#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

/// Counts stay below this, so that adding two cannot wrap.
constexpr double kLimit = 0x1p61;
/// The bits that a number's count has just after it gets a new unit. The rest are room to grow, by a factor
/// of 2^15, or 2^8 for float64.
template <class T>
constexpr int kDigits = std::is_same_v<T, float> ? 46 : 53;
/// A number takes a finer unit if both it and a nonzero addend are below this many units.
template <class T>
constexpr double kFewUnits = static_cast<double>(int64_t{1} << (2 * kDigits<T> - 61));
constexpr int kBias = 1023;  // Of a double's exponent.

double power_of_two(int exponent) { return std::bit_cast<double>(int64_t{kBias + exponent} << 52); }

/// The exponent that suits a number of this size.
template <class T>
HWY_INLINE int16_t exponent_for(double size) {
  const auto log2 = static_cast<int>(std::bit_cast<int64_t>(std::abs(size)) >> 52) - kBias;
  return static_cast<int16_t>(std::min(kDigits<T> - 1 - log2, kBias - 1));
}

template <class T>
HWY_INLINE void give_first_unit(int16_t& exponent, double change) {
  if (exponent == kNoUnit && change != 0) exponent = exponent_for<T>(change);
}

/// Adds to one number, whose unit may have to change first. Returns its value.
template <class T>
HWY_INLINE double add_one(int64_t& count, int16_t& exponent, double change, bool may_refine,
                          const auto& before_new_unit) {
  if (!std::isfinite(change)) return std::numeric_limits<double>::infinity();
  give_first_unit<T>(exponent, change);
  if (exponent == kNoUnit) return 0;
  const double scaled = change * power_of_two(exponent);
  const bool has_shrunk = may_refine && change != 0 && exponent < kBias - 1 &&
                          std::max(std::abs(scaled), std::abs(static_cast<double>(count))) < kFewUnits<T>;
  if (has_shrunk || std::abs(scaled) >= 2 * kLimit ||
      std::abs(static_cast<double>(count + std::llrint(scaled))) >= kLimit) {
    before_new_unit();
    const double value = static_cast<double>(count) * power_of_two(-exponent);
    exponent = exponent_for<T>(std::max(std::abs(value), std::abs(change)));
    count = std::llrint(value * power_of_two(exponent));
  }
  count += std::llrint(change * power_of_two(exponent));
  return static_cast<double>(count) * power_of_two(-exponent);
}

/// The nearest integers, for sizes below 2^62.
template <class D>
HWY_INLINE auto nearest_integers(D d, hn::Vec<D> x) {
  const hn::RebindToSigned<D> integers;
  if constexpr (HWY_TARGET != HWY_AVX2) return hn::ConvertTo(integers, hn::Round(x));
  // AVX2 cannot convert. Adding each of these rounds x, and leaves 32 of its bits at the end of the sum.
  const auto high_rounder = hn::Set(d, 0x1.8p84), low_rounder = hn::Set(d, 0x1.8p52);
  const auto high = x + high_rounder, low = x - (high - high_rounder) + low_rounder;
  return hn::ShiftLeft<32>(hn::BitCast(integers, high)) +
         (hn::BitCast(integers, low) - hn::BitCast(integers, low_rounder));
}

template <class T>
double add_all(FixedPoint numbers, const T* delta, int sign, T* values, int64_t count,
               FunctionRef<void(int64_t)> before_new_unit) {
  double peak = 0;
  const auto add_singly = [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t i = begin; i < end; ++i) {
      const double value = add_one<T>(numbers.counts[i], numbers.exponents[i], sign * double{delta[i]},
                                      sign > 0, [&] { before_new_unit(i); });
      values[i] = static_cast<T>(value);
      peak = std::max(peak, std::abs(value));
    }
  };

  const hn::ScalableTag<double> d;
  const hn::RebindToSigned<decltype(d)> integers;
  const hn::Rebind<T, decltype(d)> stored;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto bias = hn::Set(integers, kBias);
  auto peaks = hn::Zero(d);
  // Changes nothing, and returns false, unless every number of the vector keeps its unit.
  const auto add_vector = [&](int64_t i) EBB_LAMBDA {
    auto change = hn::Set(d, sign);
    if constexpr (std::is_same_v<T, float>) {
      change = change * hn::PromoteTo(d, hn::LoadU(stored, delta + i));
    } else {
      change = change * hn::LoadU(d, delta + i);
    }
    const auto narrow = hn::LoadU(hn::Rebind<int16_t, decltype(d)>(), numbers.exponents + i);
    const auto exponent = hn::PromoteTo(integers, hn::PromoteTo(hn::Rebind<int32_t, decltype(d)>(), narrow));
    // Without a unit the factor is infinite, so such a number never fits.
    const auto scaled = change * hn::BitCast(d, hn::ShiftLeft<52>(bias + exponent));
    const auto fits = hn::Abs(scaled) < hn::Set(d, 2 * kLimit);
    const auto counts = hn::LoadU(integers, numbers.counts + i);
    const auto sum = counts + nearest_integers(d, hn::IfThenElseZero(fits, scaled));
    const auto units = hn::ConvertTo(d, sum);
    if (!hn::AllTrue(d, hn::And(fits, hn::Abs(units) < hn::Set(d, kLimit)))) return false;
    const auto few_units = hn::Set(d, kFewUnits<T>);
    const auto adds_few = hn::AndNot(change == hn::Zero(d), hn::Abs(scaled) < few_units);
    if (HWY_UNLIKELY(!hn::AllFalse(d, adds_few)) &&
        !hn::AllFalse(d, hn::And(adds_few, hn::Abs(hn::ConvertTo(d, counts)) < few_units)))
      return false;
    hn::StoreU(sum, integers, numbers.counts + i);
    const auto value = units * hn::BitCast(d, hn::ShiftLeft<52>(bias - exponent));
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(hn::DemoteTo(stored, value), stored, values + i);
    } else {
      hn::StoreU(value, d, values + i);
    }
    peaks = hn::Max(peaks, hn::Abs(value));
    return true;
  };
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    if (add_vector(i)) continue;
    for (int64_t k = i; k < i + lanes; ++k) give_first_unit<T>(numbers.exponents[k], delta[k]);
    if (!add_vector(i)) add_singly(i, i + lanes);
  }
  add_singly(i, count);
  return std::max(peak, hn::GetLane(hn::MaxOfLanes(d, peaks)));
}

template <class D>
HWY_INLINE uint32_t hash_vectors(D d, const uint32_t* words, int64_t first, int64_t& i, int64_t count) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto odd = hn::Set(d, 0x9e3779b1U);
  auto position = hn::Iota(d, static_cast<uint32_t>(first + i));
  auto total = hn::Zero(d);
  for (; i + lanes <= count; i += lanes) {
    auto hash = hn::Add(hn::LoadU(d, words + i), hn::Mul(position, odd));
    hash = hn::Mul(hn::Xor(hash, hn::ShiftRight<16>(hash)), odd);
    total = hn::Add(total, hn::Xor(hash, hn::ShiftRight<13>(hash)));
    position = hn::Add(position, hn::Set(d, static_cast<uint32_t>(lanes)));
  }
  // Highway's sum of lanes is signed on AVX-512, where wrapping is undefined.
  uint32_t parts[hn::MaxLanes(D())];
  hn::StoreU(total, d, parts);
  return std::accumulate(parts, parts + lanes, uint32_t{0});
}

uint32_t hash_all(const uint32_t* words, int64_t first, int64_t count) {
  int64_t i = 0;
  const uint32_t hash = hash_vectors(hn::ScalableTag<uint32_t>(), words, first, i, count);
  return hash + hash_vectors(hn::CappedTag<uint32_t, 1>(), words, first, i, count);
}

}  // namespace
}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

double add_fixed_point(FixedPoint numbers, const float* delta, int sign, float* values, int64_t count,
                       FunctionRef<void(int64_t)> before_new_unit) {
  return EBB_DISPATCH(add_all<float>)(numbers, delta, sign, values, count, before_new_unit);
}

double add_fixed_point(FixedPoint numbers, const double* delta, int sign, double* values, int64_t count,
                       FunctionRef<void(int64_t)> before_new_unit) {
  return EBB_DISPATCH(add_all<double>)(numbers, delta, sign, values, count, before_new_unit);
}

uint32_t hash_words(const void* words, int64_t first, int64_t count) {
  return EBB_DISPATCH(hash_all)(static_cast<const uint32_t*>(words), first, count);
}

}  // namespace ebb::kernels
#endif
