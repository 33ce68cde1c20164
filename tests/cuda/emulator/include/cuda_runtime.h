#pragma once

// Stands in for the toolkit's header of this name, so that a C++ compiler can compile the *.cu files for the
// host. It has only what they use.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <concepts>
#include <cstring>
#include <functional>
#include <utility>

#include "cuda/emulator/threads.h"

#undef __global__
#undef __device__
#undef __shared__
#undef __grid_constant__
#undef __launch_bounds__
#undef __forceinline__
#undef __noinline__
#define __global__
#define __device__
#define __shared__
#define __grid_constant__
#define __launch_bounds__(threads, resident)
#define __forceinline__ inline
#define __noinline__

using ebb::emulator::blockIdx, ebb::emulator::gridDim, ebb::emulator::threadIdx;

inline void __syncthreads(int line = __builtin_LINE()) { ebb::emulator::wait_for_block(line); }

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = ebb::emulator::exchange_in_warp(mask, bits, distance, line);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

inline uint64_t __umul64hi(uint64_t a, uint64_t b) {
  return static_cast<uint64_t>(static_cast<unsigned __int128>(a) * b >> 64);
}

// One thread runs at a time, so these are atomic as they stand. There is none for floating types, on purpose.
inline int atomicCAS(int* place, int expected, int value) {
  return std::exchange(*place, *place == expected ? value : *place);
}
template <std::unsigned_integral T>
T atomicAdd(T* place, T value) {
  return std::exchange(*place, *place + value);
}
template <std::unsigned_integral T>
T atomicMax(T* place, T value) {
  return std::exchange(*place, std::max(*place, value));
}

namespace ebb::emulator {
cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> kernel);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "parameters are copied as bytes");
  return ebb::emulator::launch(*config, [=] { kernel(arguments...); });
}
