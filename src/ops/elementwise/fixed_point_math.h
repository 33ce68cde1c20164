#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/portable.h"

// The arithmetic of one fixed-point number (see fixed_point.h), which is the same on every device. T is the
// type of the deltas.
namespace ebb {

/// The exponent of a number that has been zero so far, and so has no unit yet.
inline constexpr int16_t kNoUnit = 1024;

namespace fixed_point {

/// Counts stay below this, so that adding two cannot wrap.
inline constexpr double kLimit = 0x1p61;
/// The bits that a number's count has just after it gets a new unit. The rest are room to grow, by a factor
/// of 2^15, or 2^8 for float64.
template <class T>
inline constexpr int kDigits = std::is_same_v<T, float> ? 46 : 53;
/// A number takes a finer unit if both it and a nonzero addend are below this many units.
template <class T>
inline constexpr double kFewUnits = static_cast<double>(int64_t{1} << (2 * kDigits<T> - 61));
inline constexpr int kBias = 1023;  // Of a double's exponent.

EBB_PORTABLE inline double power_of_two(int exponent) {
  return std::bit_cast<double>(int64_t{kBias + exponent} << 52);
}

/// The exponent that suits a number of this size.
template <class T>
[[gnu::always_inline]] EBB_PORTABLE inline int16_t exponent_for(double size) {
  const auto log2 = static_cast<int>(std::bit_cast<int64_t>(std::abs(size)) >> 52) - kBias;
  return static_cast<int16_t>(std::min(kDigits<T> - 1 - log2, kBias - 1));
}

template <class T>
[[gnu::always_inline]] EBB_PORTABLE inline void give_first_unit(int16_t& exponent, double change) {
  if (exponent == kNoUnit && change != 0) exponent = exponent_for<T>(change);
}

/// Adds to one number, whose unit may have to change first. Returns its value.
template <class T>
[[gnu::always_inline]] EBB_PORTABLE inline double add_one(int64_t& count, int16_t& exponent, double change,
                                                          bool may_refine, const auto& before_new_unit) {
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

}  // namespace fixed_point
}  // namespace ebb
