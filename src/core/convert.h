#pragma once

#include <bit>
#include <cmath>
#include <limits>

#include "core/portable.h"
#include "ebb/dtype.h"

namespace ebb {

/// Rounds to the neighbour whose last bit is set, so that rounding again to a half type cannot meet a false
/// tie.
inline float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || !std::isfinite(nearest)) return nearest;
  const uint32_t towards_zero = std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(value));
  return std::bit_cast<float>(towards_zero | 1);
}

/// What a change of dtype means. Floating results round to nearest. Integers wrap into narrower integers.
/// Floating values are truncated into integers and saturate, with NaN giving zero. Anything but zero is true.
template <class To, class From>
EBB_PORTABLE To convert(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(round_to_odd(static_cast<double>(value)));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value > static_cast<From>(Limits::min())) return static_cast<To>(value);
    return std::isnan(value) ? 0 : Limits::min();
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace ebb
