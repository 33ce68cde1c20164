#pragma once

#include "ebb/tensor.h"

#pragma GCC visibility push(default)

// Random numbers depend on the seed and on the order of calls, and never on the number of threads. A traced
// graph draws new ones on each run.
namespace ebb {

/// The seed starts as zero.
void manual_seed(uint64_t seed);
/// The generator's whole state, as a small tensor.
Tensor get_rng_state();
void set_rng_state(const Tensor& state);

/// In [0, 1).
Tensor rand(const Shape& shape, DType dtype = DType::kFloat32);
Tensor randn(const Shape& shape, DType dtype = DType::kFloat32);
/// In [low, high).
Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype = DType::kInt64);
Tensor randperm(int64_t count);
/// One with probability p, and otherwise zero, in the dtype of p.
Tensor bernoulli(const Tensor& p);
/// Positions along the last axis, drawn in proportion to `weights`.
Tensor multinomial(const Tensor& weights, int64_t num_samples, bool replacement = false);
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

const Tensor& uniform_(const Tensor& x, double from = 0, double to = 1);
const Tensor& normal_(const Tensor& x, double mean = 0, double std = 1);

}  // namespace ebb

#pragma GCC visibility pop
