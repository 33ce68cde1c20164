#include "kernels/fixed_point.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fixed_point.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/dispatch.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Works through whole vectors of `d`, from `i` on, and moves `i` past them.
template <class D, class T>
HWY_INLINE double add_vectors(D d, int64_t* sums, const T* delta, T* values, int64_t& i, int64_t count,
                              double scale) {
  const hn::RebindToSigned<D> integers;
  const hn::Rebind<T, D> stored;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto unit = hn::Set(d, 1 / std::abs(scale));
  auto peak = hn::Zero(d);
  for (; i + lanes <= count; i += lanes) {
    hn::Vec<D> change;
    if constexpr (std::is_same_v<T, float>) {
      change = hn::PromoteTo(d, hn::LoadU(stored, delta + i));
    } else {
      change = hn::LoadU(d, delta + i);
    }
    const auto scaled = hn::Mul(change, hn::Set(d, scale));
    const auto fits = hn::Lt(hn::Abs(scaled), hn::Set(d, kFixedPointLimit));
    const auto sum = hn::Add(hn::LoadU(integers, sums + i),
                             hn::ConvertTo(integers, hn::Round(hn::IfThenElseZero(fits, scaled))));
    hn::StoreU(sum, integers, sums + i);
    const auto value = hn::Mul(hn::ConvertTo(d, sum), unit);
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(hn::DemoteTo(stored, value), stored, values + i);
    } else {
      hn::StoreU(value, d, values + i);
    }
    const auto infinity = hn::Set(d, std::numeric_limits<double>::infinity());
    const auto size = hn::IfThenElse(hn::Eq(change, change), hn::Abs(change), infinity);
    peak = hn::Max(peak, hn::Max(size, hn::Abs(value)));
  }
  return hn::GetLane(hn::MaxOfLanes(d, peak));
}

template <class T>
double add_all(int64_t* sums, const T* delta, T* values, int64_t count, double scale) {
  int64_t i = 0;
  const double peak = add_vectors(hn::ScalableTag<double>(), sums, delta, values, i, count, scale);
  return std::max(peak, add_vectors(hn::CappedTag<double, 1>(), sums, delta, values, i, count, scale));
}

double add_floats(int64_t* sums, const float* delta, float* values, int64_t count, double scale) {
  return add_all(sums, delta, values, count, scale);
}

double add_doubles(int64_t* sums, const double* delta, double* values, int64_t count, double scale) {
  return add_all(sums, delta, values, count, scale);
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

double add_fixed_point(int64_t* sums, const float* delta, float* values, int64_t count, double scale) {
  return EBB_DISPATCH(add_floats)(sums, delta, values, count, scale);
}

double add_fixed_point(int64_t* sums, const double* delta, double* values, int64_t count, double scale) {
  return EBB_DISPATCH(add_doubles)(sums, delta, values, count, scale);
}

uint32_t hash_words(const void* words, int64_t first, int64_t count) {
  return EBB_DISPATCH(hash_all)(static_cast<const uint32_t*>(words), first, count);
}

}  // namespace ebb::kernels
#endif
