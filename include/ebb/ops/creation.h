#pragma once

#include <optional>

#include "ebb/scalar.h"
#include "ebb/tensor.h"

#pragma GCC visibility push(default)

namespace ebb {

/// Without a dtype, numbers give bool, int64 or float32 by their kind.
Tensor full(const Shape& shape, const Scalar& value, std::optional<DType> dtype = {});
Tensor zeros(const Shape& shape, DType dtype = DType::kFloat32);
Tensor ones(const Shape& shape, DType dtype = DType::kFloat32);
Tensor full_like(const Tensor& x, const Scalar& value);
Tensor zeros_like(const Tensor& x);
Tensor ones_like(const Tensor& x);
Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step = 1,
              std::optional<DType> dtype = {});
Tensor eye(const Dim& rows, const Dim& columns, DType dtype = DType::kFloat32);

}  // namespace ebb

#pragma GCC visibility pop
