#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/portable.h"

#ifndef __CUDACC__
#include "core/check.h"
#endif

// Arithmetic on single numbers, defined for every input: integers wrap around, and NaN propagates.
namespace ebb::kernels::scalar {

/// The type in which arithmetic on T cannot overflow.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <class T>
EBB_PORTABLE T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}
template <class T>
EBB_PORTABLE T sub(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}
template <class T>
EBB_PORTABLE T mul(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}
template <class T>
EBB_PORTABLE T neg(T x) {
  return static_cast<T>(-static_cast<Wrapping<T>>(x));
}

template <class T>
EBB_PORTABLE bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

template <class T>
EBB_PORTABLE T maximum(T a, T b) {
  return a < b || std::isnan(b) ? b : a;
}
template <class T>
EBB_PORTABLE T minimum(T a, T b) {
  return a > b || std::isnan(b) ? b : a;
}

/// Whether an integer divisor is -1, by which the lowest integer cannot be divided. Throws if it is zero.
template <class T>
EBB_PORTABLE bool checked_is_minus_one(T divisor) {
#ifndef __CUDACC__  // A GPU cannot throw, so its kernels check first.
  require(divisor != 0, "integer division by zero");
#endif
  return std::is_signed_v<T> && divisor == static_cast<T>(-1);
}

template <class T>
EBB_PORTABLE T trunc_div(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return checked_is_minus_one(b) ? neg(a) : static_cast<T>(a / b);
  } else {
    return std::trunc(a / b);
  }
}

template <class T>
EBB_PORTABLE T fmod(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return checked_is_minus_one(b) ? 0 : static_cast<T>(a % b);
  } else {
    return std::fmod(a, b);
  }
}

/// Whether truncating division, which left `rest`, rounded upwards.
template <class T>
EBB_PORTABLE bool rounded_up(T rest, T divisor) {
  return rest != 0 && is_negative(rest) != is_negative(divisor);
}

template <class T>
EBB_PORTABLE T remainder(T a, T b) {
  const T rest = fmod(a, b);
  return rounded_up(rest, b) ? add(rest, b) : rest;
}

template <class T>
EBB_PORTABLE T floor_div(T a, T b) {
  const T rest = fmod(a, b);
  if constexpr (std::is_integral_v<T>) {
    return sub<T>(trunc_div(a, b), rounded_up(rest, b));
  } else {
    // floor(a / b) would be one too many where the quotient rounds up to a whole number, as 1 / 0.1 does.
    if (b == 0) return a / b;
    const T quotient = std::nearbyint((a - rest) / b) - rounded_up(rest, b);
    return quotient == 0 ? std::copysign(T{0}, a / b) : quotient;
  }
}

/// For integers, a negative exponent gives the true result rounded towards zero, and zero for a base of zero.
template <class T>
EBB_PORTABLE T pow(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (is_negative(exponent) && base != 1 && base != static_cast<T>(-1)) return 0;
    T result = 1;
    for (auto bits = static_cast<std::make_unsigned_t<T>>(exponent); bits != 0; bits /= 2) {
      if (bits & 1) result = mul(result, base);
      base = mul(base, base);
    }
    return result;
  } else {
    return std::pow(base, exponent);
  }
}

/// A count that is negative, or not below the width, shifts every bit out.
template <class T>
EBB_PORTABLE T left_shift(T x, T count) {
  return static_cast<uint64_t>(count) < 8 * sizeof(T) ? static_cast<T>(static_cast<uint64_t>(x) << count) : 0;
}
template <class T>
EBB_PORTABLE T right_shift(T x, T count) {
  return static_cast<uint64_t>(count) < 8 * sizeof(T) ? static_cast<T>(x >> count) : neg<T>(is_negative(x));
}

}  // namespace ebb::kernels::scalar
