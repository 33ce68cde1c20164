#pragma once

#include <cuda_runtime.h>

#include <cmath>

#include "cpu/simd/scalar_math.h"
#include "ops/elementwise/function.h"

// The elementwise functions. A bool is the number 0 or 1.
namespace ebb::cuda::functions {

namespace scalar = kernels::scalar;
using enum Function;

/// Applies a formula to each lane of its arguments, which are structs with an array `lane`.
template <class Formula, class Lanes, class... More>
__device__ __forceinline__ Lanes map(Formula formula, const Lanes& first, const More&... more) {
  Lanes result;
#pragma unroll
  for (size_t i = 0; i < sizeof(result.lane) / sizeof(result.lane[0]); ++i)
    result.lane[i] = formula(first.lane[i], more.lane[i]...);
  return result;
}

template <class T>
__device__ T clamp(T x, T low, T high) {
  return scalar::minimum(scalar::maximum(x, low), high);
}
template <class T>
__device__ T sigmoid(T x) {
  const T small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}
template <class T>
__device__ T normal_cdf(T x) {
  return std::erfc(x * T(-0.70710678118654752)) / 2;
}
/// gelu_tanh(x) is x * sigmoid(x * gelu_slope(x, 1)). The derivative of that argument is gelu_slope(x, 3).
template <class T>
__device__ T gelu_slope(T x, T cubic) {
  return T(1.5957691216057308) + cubic * T(0.071354816272600249) * x * x;
}

/// Functions that are long and seldom matter for speed. They are compiled once, and not for every lane.
template <class T>
__device__ __noinline__ T rare(Function function, T a, T b, T alpha, T beta) {
  switch (function) {
    case kExpm1: return std::expm1(a);
    case kLog1p: return std::log1p(a);
    case kSin: return std::sin(a);
    case kCos: return std::cos(a);
    case kTan: return std::tan(a);
    case kAsin: return std::asin(a);
    case kAcos: return std::acos(a);
    case kAtan: return std::atan(a);
    case kSinh: return std::sinh(a);
    case kCosh: return std::cosh(a);
    case kAsinh: return std::asinh(a);
    case kAcosh: return std::acosh(a);
    case kAtanh: return std::atanh(a);
    case kAtan2: return std::atan2(a, b);
    case kTruncDiv: return scalar::trunc_div(a, b);
    case kFloorDiv: return scalar::floor_div(a, b);
    case kRemainder: return scalar::remainder(a, b);
    case kFmod: return scalar::fmod(a, b);
    case kPow: return scalar::pow(a, b);
    case kElu: return a > 0 ? a : alpha * std::expm1(a);
    case kEluBackward: return a > 0 ? b : b * alpha * std::exp(a);
    case kSoftplus: {
      const T z = alpha * a;
      return z > beta ? a : (scalar::maximum(z, T(0)) + std::log1p(std::exp(-std::abs(z)))) / alpha;
    }
    case kSoftplusBackward: return alpha * a > beta ? b : b * sigmoid(alpha * a);
    case kClampBackward: {
      // The slope is zero at a bound. An infinite bound means none, so even an infinite input is inside it.
      const bool above = a > alpha || (a == alpha && std::isinf(a));
      const bool below = a < beta || (a == beta && std::isinf(a));
      return above && below ? b : 0;
    }
    case kHardSigmoidBackward: return a * alpha + beta > 0 && a * alpha + beta < 1 ? b * alpha : 0;
    case kHardSwishBackward: return a <= -3 ? 0 : a < 3 ? b * (a / 3 + T(0.5)) : b;
    default: return T(NAN);
  }
}

// A formula from its parameters and its result, which keeps the table to a line per function.
#define FN(parameters, ...) [&] parameters -> T { return __VA_ARGS__; }

/// A function of floats or doubles. `argument(k)` gives the lanes of an input; the second may always be asked
/// for. kGateBackward gives only its second output, since the first is a kGate.
template <class T, class Argument>
__device__ __forceinline__ auto of_reals(Function function, T alpha, T beta, Argument argument) {
  const auto first = argument(0), second = argument(1);
  const auto unary = [&](auto formula) { return map(formula, first); };
  const auto binary = [&](auto formula) { return map(formula, first, second); };
  switch (function) {
    case kAbs: return unary(FN((T x), std::abs(x)));
    case kNeg: return unary(FN((T x), -x));
    case kSign: return unary(FN((T x), T((x > 0) - (x < 0))));
    case kFloor: return unary(FN((T x), std::floor(x)));
    case kCeil: return unary(FN((T x), std::ceil(x)));
    case kRound: return unary(FN((T x), std::nearbyint(x)));
    case kTrunc: return unary(FN((T x), std::trunc(x)));
    case kSqrt: return unary(FN((T x), std::sqrt(x)));
    case kRsqrt: return unary(FN((T x), 1 / std::sqrt(x)));
    case kReciprocal: return unary(FN((T x), 1 / x));
    case kExp: return unary(FN((T x), std::exp(x)));
    case kLog: return unary(FN((T x), std::log(x)));
    case kErf: return unary(FN((T x), std::erf(x)));

    case kRelu: return unary(FN((T x), scalar::maximum(x, T(0))));
    case kClamp: return unary(FN((T x), clamp(x, alpha, beta)));
    case kLeakyRelu: return unary(FN((T x), x > 0 ? x : alpha * x));
    case kSigmoid: return unary(FN((T x), sigmoid(x)));
    case kTanh: return unary(FN((T x), std::tanh(x)));
    case kGelu: return unary(FN((T x), x * normal_cdf(x)));
    case kGeluTanh: return unary(FN((T x), x * sigmoid(x * gelu_slope(x, T(1)))));
    case kSilu: return unary(FN((T x), x * sigmoid(x)));
    case kHardSigmoid: return unary(FN((T x), clamp<T>(alpha * x + beta, 0, 1)));
    case kHardSwish: return unary(FN((T x), x * clamp<T>(x / 6 + T(0.5), 0, 1)));

    case kAdd: return binary(FN((T a, T b), a + b));
    case kSub: return binary(FN((T a, T b), a - b));
    case kMul: return binary(FN((T a, T b), a * b));
    case kDiv: return binary(FN((T a, T b), a / b));
    case kMaximum: return binary(FN((T a, T b), scalar::maximum(a, b)));
    case kMinimum: return binary(FN((T a, T b), scalar::minimum(a, b)));
    case kEq: return binary(FN((T a, T b), T(a == b)));
    case kNe: return binary(FN((T a, T b), T(a != b)));
    case kLt: return binary(FN((T a, T b), T(a < b)));
    case kLe: return binary(FN((T a, T b), T(a <= b)));
    case kGt: return binary(FN((T a, T b), T(a > b)));
    case kGe: return binary(FN((T a, T b), T(a >= b)));
    case kGate: return binary(FN((T a, T b), a * sigmoid(b)));
    case kWhere: return map(FN((T c, T a, T b), c != 0 ? a : b), first, second, argument(2));
    case kNormalize:
      return map(FN((T x, T center, T scale, T bias), std::fma(x - center, scale, bias)), first, second,
                 argument(2), argument(3));
    default: break;
  }
  if constexpr (std::is_same_v<T, float>) {
    switch (function) {
      case kReluBackward: return binary(FN((T y, T g), y <= 0 ? 0 : g));
      case kLeakyReluBackward: return binary(FN((T x, T g), x > 0 ? g : g * alpha));
      case kSigmoidBackward: return binary(FN((T y, T g), g * (1 - y) * y));
      case kTanhBackward: return binary(FN((T y, T g), g * std::fma(-y, y, T(1))));
      case kGeluBackward:
        return binary(
            FN((T x, T g), g * (normal_cdf(x) + x * std::exp(-x * x / 2) * T(0.39894228040143268))));
      case kGeluTanhBackward:
        return binary([](T x, T g) {
          const T gate = sigmoid(x * gelu_slope(x, T(1)));
          return g * (gate + gate * (1 - gate) * x * gelu_slope(x, T(3)));
        });
      case kSiluBackward: return binary(FN((T x, T g), g * sigmoid(x) * (1 + x * (1 - sigmoid(x)))));
      case kGateBackward:
        return map(FN((T a, T b, T g), g * sigmoid(b) * a * (1 - sigmoid(b))), first, second, argument(2));
      case kNormalizeBackward:
        return map(FN((T x, T center, T slope, T offset, T g, T scale),
                      (g - std::fma(x - center, slope, offset)) * scale),
                   first, second, argument(2), argument(3), argument(4), argument(5));
      default: break;
    }
  }
  return binary(FN((T a, T b), rare(function, a, b, alpha, beta)));
}

#undef FN

__device__ inline bool divides(Function function) { return function >= kTruncDiv && function <= kFmod; }

/// A function of integers, computed in 64 bits. Cutting the result to a narrower dtype gives what arithmetic
/// in that dtype would. A divisor must not be zero.
template <class T>
__device__ T of_integers(Function function, T a, T b, T c) {
  switch (function) {
    case kAbs: return scalar::is_negative(a) ? scalar::neg(a) : a;
    case kNeg: return scalar::neg(a);
    case kSign: return scalar::is_negative(a) ? scalar::neg(T(1)) : T(a != 0);
    case kLogicalNot: return a == 0;
    case kBitwiseNot: return ~a;
    case kAdd: return scalar::add(a, b);
    case kSub: return scalar::sub(a, b);
    case kMul: return scalar::mul(a, b);
    case kTruncDiv: return scalar::trunc_div(a, b);
    case kFloorDiv: return scalar::floor_div(a, b);
    case kRemainder: return scalar::remainder(a, b);
    case kFmod: return scalar::fmod(a, b);
    case kPow: return scalar::pow(a, b);
    case kMaximum: return a < b ? b : a;
    case kMinimum: return a > b ? b : a;
    case kEq: return a == b;
    case kNe: return a != b;
    case kLt: return a < b;
    case kLe: return a <= b;
    case kGt: return a > b;
    case kGe: return a >= b;
    case kAnd: return a & b;
    case kOr: return a | b;
    case kXor: return a ^ b;
    case kLeftShift: return scalar::left_shift(a, b);
    case kRightShift: return scalar::right_shift(a, b);
    default: return a != 0 ? b : c;
  }
}

}  // namespace ebb::cuda::functions
