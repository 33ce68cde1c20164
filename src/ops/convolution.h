#pragma once

#include "ops/window.h"

namespace ebb {

/// `weight` is [out channels, in channels / groups, kernel...]. `bias` may be undefined.
Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias, const Window& window,
                   int64_t groups = 1);

/// `weight` is [in channels, out channels / groups, kernel...]. The pads crop the full result, which has
/// (size - 1) * stride + span elements along each axis. Negative pads extend it, so an output padding is
/// subtracted from `pads_after`.
Tensor transposed_convolution(const Tensor& x, const Tensor& weight, const Tensor& bias, const Window& window,
                              int64_t groups = 1);

OperatorList convolution_operators();

}  // namespace ebb
