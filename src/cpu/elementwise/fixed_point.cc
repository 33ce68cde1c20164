#include "cpu/elementwise/fixed_point.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <type_traits>

#include "ops/elementwise/fixed_point_math.h"

#include "cpu/simd/targets.h"

#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

using namespace fixed_point;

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
