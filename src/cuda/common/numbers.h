#pragma once

#include <cuda_runtime.h>

#include <cmath>

#include "core/convert.h"
#include "cuda/common/strided.h"

// Elements of a dtype that is known only at run time. All threads take the same branch, which costs little
// beside the access to memory, and one kernel then serves every dtype. The half types are in
// movement/halves.h.
namespace ebb::cuda {

template <class T>
__device__ T& element(std::byte* data, int64_t offset = 0) {
  return *reinterpret_cast<T*>(data + offset);
}

/// Calls `body` with the element at `offset` bytes, as a reference of its own type.
template <class Body>
__device__ auto with_element(const Array& array, int64_t offset, Body body) {
  switch (array.dtype) {
    case DType::kFloat32: return body(element<float>(array.data, offset));
    case DType::kFloat64: return body(element<double>(array.data, offset));
    case DType::kInt8: return body(element<int8_t>(array.data, offset));
    case DType::kInt16: return body(element<int16_t>(array.data, offset));
    case DType::kInt32: return body(element<int32_t>(array.data, offset));
    case DType::kInt64: return body(element<int64_t>(array.data, offset));
    case DType::kUInt16: return body(element<uint16_t>(array.data, offset));
    case DType::kUInt32: return body(element<uint32_t>(array.data, offset));
    case DType::kUInt64: return body(element<uint64_t>(array.data, offset));
    default: return body(element<uint8_t>(array.data, offset));
  }
}

/// T must hold every value of the dtype.
template <class T>
__device__ T load(const Array& array, int64_t offset) {
  return with_element(array, offset, [&](auto value) {
    return static_cast<T>(array.dtype == DType::kBool ? value != 0 : value);
  });
}

template <class T>
__device__ void store(const Array& array, int64_t offset, T value) {
  if (array.dtype == DType::kBool) value = value != 0;
  with_element(array, offset, [&](auto& place) { place = convert<std::decay_t<decltype(place)>>(value); });
}

/// Calls `body` with a zero of the type that holds every value of the dtype: double, int64_t or uint64_t.
template <class Body>
__device__ auto with_wide_type(DType dtype, Body body) {
  if (is_floating(dtype)) return body(double{});
  return dtype == DType::kUInt64 ? body(uint64_t{}) : body(int64_t{});
}

/// An unsigned integer that orders as the element does, with both zeros equal and NaN above everything.
__device__ inline uint64_t order_key(const Array& array, int64_t offset) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if (!is_floating(array.dtype))
    return static_cast<uint64_t>(load<int64_t>(array, offset)) ^ (array.dtype == DType::kUInt64 ? 0 : kSign);
  const double value = load<double>(array, offset);
  if (std::isnan(value)) return UINT64_MAX;
  const auto bits = std::bit_cast<uint64_t>(value == 0 ? 0.0 : value);
  return bits ^ ((bits & kSign) != 0 ? UINT64_MAX : kSign);
}

/// Copies 1, 2, 4, 8 or 16 bytes, between addresses that are multiples of that.
__device__ inline void move_bytes(std::byte* to, std::byte* from, int bytes) {
  switch (bytes) {
    case 16: element<uint4>(to) = element<uint4>(from); break;
    case 8: element<uint64_t>(to) = element<uint64_t>(from); break;
    case 4: element<uint32_t>(to) = element<uint32_t>(from); break;
    case 2: element<uint16_t>(to) = element<uint16_t>(from); break;
    default: *to = *from;
  }
}

}  // namespace ebb::cuda
