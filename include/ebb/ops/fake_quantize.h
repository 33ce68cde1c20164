#pragma once

#include "ebb/tensor.h"

#pragma GCC visibility push(default)

// Rounding as a quantised model will, for training. Gradients pass straight through, except where a value is
// clipped.
namespace ebb {

/// (clamp(round(x / scale) + zero_point, quant_min, quant_max) - zero_point) * scale.
Tensor fake_quantize_per_tensor_affine(const Tensor& x, double scale, int64_t zero_point, int64_t quant_min,
                                       int64_t quant_max);
/// The same with a scale and a zero point for each index of `axis`.
Tensor fake_quantize_per_channel_affine(const Tensor& x, const Tensor& scale, const Tensor& zero_point,
                                        int64_t axis, int64_t quant_min, int64_t quant_max);
/// Rounds to float16, and keeps the dtype. A value too large becomes infinite.
Tensor fake_quantize_half(const Tensor& x);

}  // namespace ebb

#pragma GCC visibility pop
