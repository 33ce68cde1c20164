#pragma once

#include "ebb/tensor.h"

// Copies between the host and the device, with any strides, dtypes and broadcasting, in bounded memory.
namespace ebb::cuda {

/// When it returns, the source may be changed or freed.
void upload(const Tensor& source, const Tensor& destination);
/// Waits for the source, and throws if computing it met bad input.
void download(const Tensor& source, const Tensor& destination);

}  // namespace ebb::cuda
