#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "core/arithmetic.h"
#include "cuda/common/faults.h"
#include "cuda/context.h"

// Starting kernels, for *.cu files. The *work* of a launch is a struct, which every thread reads from
// constant memory and calls. All blocks have one size, and shared memory is sized at the launch.
namespace ebb::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kBlock = 256;
inline constexpr unsigned kWholeWarp = 0xffffffff;

/// Four floats, which one instruction moves.
struct alignas(16) Quad {
  float lane[4];
};

extern __shared__ Quad shared_quads[];

template <class T>
__device__ T* shared_memory() {
  return reinterpret_cast<T*>(shared_quads);
}

__device__ inline int thread_in_block() { return static_cast<int>(threadIdx.x); }

/// Only the first fault is kept.
__device__ inline void report(const Faults& faults, Fault::Kind kind, int64_t value = 0, int64_t limit = 0) {
  if (atomicCAS(&faults.record->kind, Fault::kNone, kind) != Fault::kNone) return;
  faults.record->op = faults.op;
  faults.record->value = value;
  faults.record->limit = limit;
}

template <class Work, int kThreads, int kResident>
__global__ void __launch_bounds__(kThreads, kResident)
    in_blocks(const __grid_constant__ Work work, int64_t count) {
  for (int64_t item = blockIdx.x; item < count; item += gridDim.x) work(item);
}

/// Enough blocks to keep the device busy. No result may depend on this.
int64_t most_blocks();

/// Has all the threads of a block call `work(item)`, for each item below `count`. A block may get several
/// items, so work that uses shared memory ends with a barrier. `kResident`, unless it is zero, limits the
/// registers so that a multiprocessor holds that many blocks at once.
template <int kThreads = kBlock, int kResident = 0, class Work>
void launch_blocks(int64_t count, size_t shared_bytes, const Work& work) {
  static_assert(sizeof(Work) + sizeof(count) <= 4096, "the parameters of a kernel are limited");
  if (count == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(std::min(count, most_blocks())));
  config.blockDim = dim3(kThreads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = stream();
  check(cudaLaunchKernelEx(&config, in_blocks<Work, kThreads, kResident>, work, count), "starting a kernel");
}

template <class Work>
struct ByThread {
  Work work;
  int64_t count;

  __device__ void operator()(int64_t block) const {
    if (const int64_t item = block * kBlock + thread_in_block(); item < count) work(item);
  }
};

/// Has one thread call `work(item)`, for each item below `count`.
template <class Work>
void launch_threads(int64_t count, const Work& work) {
  launch_blocks(ceil_div(count, kBlock), 0, ByThread<Work>{work, count});
}

}  // namespace ebb::cuda
