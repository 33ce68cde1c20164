#pragma once

#include "ebb/tensor.h"

namespace ebb {

void manual_seed(uint64_t seed);

Tensor rand(const Shape& shape, DType dtype = DType::kFloat32);
Tensor randn(const Shape& shape, DType dtype = DType::kFloat32);
Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype = DType::kInt64);
Tensor randperm(int64_t count);
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

}  // namespace ebb
