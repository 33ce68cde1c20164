#pragma once

#include <optional>
#include <string_view>

#include "ebb/scalar.h"
#include "ebb/tensor.h"

#pragma GCC visibility push(default)

// Elementwise operators, with PyTorch's broadcasting and type promotion.
namespace ebb {

/// A tensor or a number, as a parameter.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  template <std::convertible_to<Scalar> T>
  Operand(T number) : number_(std::move(number)) {}

  /// Null for a number.
  const Tensor* tensor() const { return tensor_; }
  const Scalar& number() const { return number_; }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar number_ = 0;
};

DType promote_types(DType a, DType b);
DType result_type(const Operand& a, const Operand& b);

Tensor abs(const Tensor& x);
Tensor neg(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor round(const Tensor& x);
Tensor trunc(const Tensor& x);
Tensor frac(const Tensor& x);
Tensor square(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor reciprocal(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor exp2(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor log10(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor isnan(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isfinite(const Tensor& x);
/// Infinities become the largest finite numbers, unless told otherwise.
Tensor nan_to_num(const Tensor& x, double nan = 0, std::optional<double> posinf = {},
                  std::optional<double> neginf = {});
Tensor logical_not(const Tensor& x);
Tensor bitwise_not(const Tensor& x);

Tensor sigmoid(const Tensor& x);
Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
Tensor elu(const Tensor& x, double alpha = 1);
Tensor celu(const Tensor& x, double alpha = 1);
Tensor selu(const Tensor& x);
/// `weight` holds one slope, or one for each channel (axis 1).
Tensor prelu(const Tensor& x, const Tensor& weight);
Tensor mish(const Tensor& x);
Tensor log_sigmoid(const Tensor& x);
/// `approximate` is "none" or "tanh".
Tensor gelu(const Tensor& x, std::string_view approximate = "none");
Tensor silu(const Tensor& x);
Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20);
/// clamp(alpha * x + beta, 0, 1).
Tensor hardsigmoid(const Tensor& x, double alpha = 1.0 / 6, double beta = 0.5);
Tensor hardswish(const Tensor& x);
Tensor clamp(const Tensor& x, const std::optional<Operand>& min, const std::optional<Operand>& max = {});
/// a * sigmoid(b), where a and b are the two halves of x along `dim`.
Tensor glu(const Tensor& x, int64_t dim = -1);

Tensor add(const Operand& a, const Operand& b);
Tensor sub(const Operand& a, const Operand& b);
Tensor mul(const Operand& a, const Operand& b);
/// True division, or with `rounding_mode` "trunc" or "floor", division that keeps integers integers.
Tensor div(const Operand& a, const Operand& b, std::string_view rounding_mode = {});
/// The result takes the sign of b for `remainder`, and of a for `fmod`.
Tensor remainder(const Operand& a, const Operand& b);
Tensor fmod(const Operand& a, const Operand& b);
Tensor pow(const Operand& base, const Operand& exponent);
Tensor atan2(const Operand& y, const Operand& x);
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
Tensor eq(const Operand& a, const Operand& b);
Tensor ne(const Operand& a, const Operand& b);
Tensor lt(const Operand& a, const Operand& b);
Tensor le(const Operand& a, const Operand& b);
Tensor gt(const Operand& a, const Operand& b);
Tensor ge(const Operand& a, const Operand& b);
Tensor logical_and(const Operand& a, const Operand& b);
Tensor logical_or(const Operand& a, const Operand& b);
Tensor logical_xor(const Operand& a, const Operand& b);
Tensor bitwise_and(const Operand& a, const Operand& b);
Tensor bitwise_or(const Operand& a, const Operand& b);
Tensor bitwise_xor(const Operand& a, const Operand& b);
Tensor bitwise_left_shift(const Operand& a, const Operand& b);
Tensor bitwise_right_shift(const Operand& a, const Operand& b);
Tensor where(const Tensor& condition, const Operand& if_true, const Operand& if_false);
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value);
Tensor lerp(const Tensor& start, const Tensor& end, const Operand& weight);
/// x + value * a * b, and x + value * a / b.
Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& value = 1);
Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& value = 1);
Tensor logaddexp(const Tensor& a, const Tensor& b);
Tensor isclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8,
               bool equal_nan = false);

namespace detail {
template <class A, class B>
concept TensorArithmetic = std::convertible_to<A, Operand> && std::convertible_to<B, Operand> &&
                           (std::derived_from<A, Tensor> || std::derived_from<B, Tensor>);
}

inline Tensor operator-(const Tensor& x) { return neg(x); }

template <class A, class B>
  requires detail::TensorArithmetic<A, B>
Tensor operator+(const A& a, const B& b) {
  return ebb::add(a, b);
}
template <class A, class B>
  requires detail::TensorArithmetic<A, B>
Tensor operator-(const A& a, const B& b) {
  return ebb::sub(a, b);
}
template <class A, class B>
  requires detail::TensorArithmetic<A, B>
Tensor operator*(const A& a, const B& b) {
  return ebb::mul(a, b);
}
template <class A, class B>
  requires detail::TensorArithmetic<A, B>
Tensor operator/(const A& a, const B& b) {
  return ebb::div(a, b);
}

}  // namespace ebb

#pragma GCC visibility pop
