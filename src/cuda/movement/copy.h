#pragma once

#include "cuda/kernels.h"

namespace ebb::cuda {

void fill_with_zeros(const Tensor& x);

/// For a kernel whose output may be its input: copies unless it is.
inline void copy_unless_same(const Tensor& source, const Tensor& destination) {
  if (source.bytes() != destination.bytes()) copy_on_device(source, destination);
}

}  // namespace ebb::cuda
