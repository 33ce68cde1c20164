#pragma once

#include "ebb/tensor.h"

namespace ebb::onnx {

/// The codes in each byte of the last axis, lowest first.
Tensor unpacked_codes(const Tensor& bytes, int64_t bits);

/// The two numbers that each byte stands for in bitsandbytes' FP4 (format 0) or NF4 (1), as [256, 2]. They
/// are shares of their block's largest weight.
Tensor bnb4_levels(int64_t format);

}  // namespace ebb::onnx
