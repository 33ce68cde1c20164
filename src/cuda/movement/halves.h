#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/common/numbers.h"

// `load` and `store` for the few kernels that meet the half types. The others are given float32.
namespace ebb::cuda {

template <class T>
__device__ T load_any(const Array& array, int64_t offset) {
  if constexpr (std::is_floating_point_v<T>) {
    if (array.dtype == DType::kFloat16) return __half2float(element<__half>(array.data, offset));
    if (array.dtype == DType::kBFloat16) return __bfloat162float(element<__nv_bfloat16>(array.data, offset));
  }
  return load<T>(array, offset);
}

template <class T>
__device__ void store_any(const Array& array, int64_t offset, T value) {
  if (array.dtype == DType::kFloat16) {
    element<__half>(array.data, offset) = __double2half(static_cast<double>(value));
  } else if (array.dtype == DType::kBFloat16) {
    element<__nv_bfloat16>(array.data, offset) = __double2bfloat16(static_cast<double>(value));
  } else {
    store(array, offset, value);
  }
}

}  // namespace ebb::cuda
