#pragma once

#include "cuda/common/launch.h"

// Work on lines of elements, such as the rows of a softmax. The threads that share a line are a *team*: one
// thread, a warp, or a block.
namespace ebb::cuda {

struct Team {
  int size;
  int member;

  /// Joins the members' values in a fixed order, and gives each the result. All of them must call it.
  template <class T, class Join>
  __device__ T reduce(T value, Join join) const {
    if (size == 1) return value;
    for (int distance = kWarp / 2; distance > 0; distance /= 2)
      value = join(value, __shfl_xor_sync(kWholeWarp, value, distance));
    if (size == kWarp) return value;
    T* const of_warps = shared_memory<T>();
    if (member % kWarp == 0) of_warps[member / kWarp] = value;
    __syncthreads();
    value = of_warps[0];
    for (int warp = 1; warp < kBlock / kWarp; ++warp) value = join(value, of_warps[warp]);
    __syncthreads();
    return value;
  }

  /// Calls `store(i, compute(i))` for this member's elements of a line. Several are computed before the first
  /// is stored, since the compiler may not move a load past a store that could alias it.
  template <class Compute, class Store>
  __device__ void map(int64_t length, Compute compute, Store store) const {
    constexpr int kInFlight = 4;
    for (int64_t first = member; first < length; first += kInFlight * size) {
      float values[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; ++k)
        values[k] = first + k * size < length ? compute(first + k * size) : 0;
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        if (first + k * size < length) store(first + k * size, values[k]);
      }
    }
  }

  template <class T>
  __device__ T sum(T value) const {
    return reduce(value, [](T a, T b) { return a + b; });
  }
};

template <class Work>
struct ByTeam {
  Work work;
  int64_t lines;
  int size;

  __device__ void operator()(int64_t block) const {
    const int64_t line = block * (kBlock / size) + thread_in_block() / size;
    if (line < lines) work(line, Team{size, thread_in_block() % size});
  }
};

/// Calls `work(line, team)` for each line. `side_by_side` says that neighbouring lines, and not neighbouring
/// elements of a line, are adjacent in memory.
template <class Work>
void launch_teams(int64_t lines, int64_t length, bool side_by_side, const Work& work) {
  constexpr int64_t kManyLines = 1024, kShort = 4, kLong = 1024;
  const int size = length <= kShort || (side_by_side && lines >= kManyLines) ? 1
                   : length <= kLong                                         ? kWarp
                                                                             : kBlock;
  launch_blocks(ceil_div(lines, kBlock / size), size == kBlock ? kBlock * sizeof(double) : 0,
                ByTeam<Work>{work, lines, size});
}

}  // namespace ebb::cuda
