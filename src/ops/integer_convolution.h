#pragma once

#include "ops/convolution.h"

namespace ebb {

/// The exact int32 convolution of (x - x_zero) with (weight - weight_zero), from operands of one byte, with
/// the channels as its last axis. `x_zero` has one element, and `weight_zero` one, or one for each output
/// channel; either may be undefined. The result is undefined for groups, and for windows so large that
/// unfolding them would cost too much.
Tensor try_integer_convolution(const Tensor& x, const Tensor& x_zero, const Tensor& weight,
                               const Tensor& weight_zero, const ConvolutionAttrs& attrs);

}  // namespace ebb
