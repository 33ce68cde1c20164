#pragma once

#include "ebb/tensor.h"

#pragma GCC visibility push(default)

namespace ebb::nn::utils {

/// Scales the gradients so that their joint norm is at most `max_norm`, and returns the norm that they had.
Tensor clip_grad_norm_(TensorList parameters, double max_norm, double norm_type = 2,
                       bool error_if_nonfinite = false);
void clip_grad_value_(TensorList parameters, double clip_value);

}  // namespace ebb::nn::utils

#pragma GCC visibility pop
