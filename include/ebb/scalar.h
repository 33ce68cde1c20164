#pragma once

#include <concepts>
#include <utility>

#include "ebb/dim.h"
#include "ebb/dtype.h"

#pragma GCC visibility push(default)

namespace ebb {

/// A number as an argument. It has a kind (bool, integer or floating) but adopts a tensor's precision.
class Scalar {
 public:
  template <std::integral T>
  Scalar(T value) : dtype_(std::same_as<T, bool> ? DType::kBool : DType::kInt64), integer_(value) {}
  template <std::floating_point T>
  Scalar(T value) : dtype_(DType::kFloat64), floating_(value) {}
  Scalar(Dim size) : dtype_(DType::kInt64), integer_(std::move(size)) {}

  /// kBool, kInt64 or kFloat64.
  DType dtype() const { return dtype_; }
  /// The value of a bool or integer scalar.
  const Dim& integer() const { return integer_; }
  double to_double() const { return is_floating(dtype_) ? floating_ : static_cast<double>(integer_.value()); }

 private:
  DType dtype_;
  Dim integer_;
  double floating_ = 0;
};

}  // namespace ebb

#pragma GCC visibility pop
