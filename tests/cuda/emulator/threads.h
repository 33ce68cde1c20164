#pragma once

#include <vector_types.h>

#include <cstdint>
#include <functional>

// The threads of a grid, as fibers of one host thread. The schedule is legal but hostile. Blocks, warps and
// lanes go in a new random order in every launch, and each runs as far ahead of the others as barriers let
// it, so that a missing barrier changes the result. Shared memory starts as NaN.
namespace ebb::emulator {

extern uint3 threadIdx, blockIdx;
extern dim3 gridDim;

inline constexpr size_t kMostSharedBytes = 48 << 10;
inline constexpr unsigned kMostThreads = 1024;

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& kernel);

/// `line` tells one call from another. All threads of the block, or of the warp, must arrive at the same one.
void wait_for_block(int line);
uint64_t exchange_in_warp(unsigned mask, uint64_t value, int distance, int line);

}  // namespace ebb::emulator
