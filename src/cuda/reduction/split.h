#pragma once

#include <algorithm>
#include <bit>

#include "core/arithmetic.h"

namespace ebb::cuda {

/// How the *terms* that go into each of a reduction's results are divided among threads. It follows from
/// sizes alone, and so does the order of every sum.
struct Split {
  static constexpr int64_t kThreads = 256;
  static constexpr int64_t kStateBytes = 16;  ///< The most that a partial result may take.

  Split() = default;
  Split(int64_t results, int64_t terms, bool side_by_side)
      : results(results), terms(terms), side_by_side(side_by_side) {
    constexpr int64_t kWarpThreads = 32, kEnoughBlocks = 1024, kFewestInLane = 4, kFewestInChunkLane = 16;
    const auto power_of_two = [](int64_t n, int64_t most) {
      return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::min(n, most))));
    };
    const int64_t fewest_results = side_by_side ? power_of_two(results, kWarpThreads) : 1;
    lanes = static_cast<int>(power_of_two(terms / kFewestInLane, kThreads / fewest_results));
    groups = ceil_div(results, kThreads / lanes);
    chunks = std::max<int64_t>(
        std::min(terms / (lanes * kFewestInChunkLane), kEnoughBlocks / std::max<int64_t>(groups, 1)), 1);
  }

  int64_t scratch_bytes() const { return chunks > 1 ? results * chunks * kStateBytes : 0; }

  int64_t results = 0;
  int64_t terms = 0;
  bool side_by_side = false;  ///< Neighbouring results, and not neighbouring terms, read adjacent memory.
  int lanes = 1;              ///< The threads of a block that share a result.
  int64_t groups = 0;         ///< Of results that share a block.
  int64_t chunks = 1;         ///< The blocks that share a result. A second launch joins what they found.
};

}  // namespace ebb::cuda
