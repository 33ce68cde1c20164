#pragma once

#include "cuda/attention/attention.h"
#include "cuda/common/launch.h"

// Products of 64 x 64 tiles by one block. Its threads form a square of 16 x 16, and each holds 4 x 4 elements
// in registers. Both factors pass through shared memory as *panels*, which have a line for each term of the
// sum, so a thread makes 16 multiply-adds for two loads. Every thread of the block must make the same calls.
namespace ebb::cuda::tiles {

inline constexpr int kSide = 64;
inline constexpr int kThreadsAcross = 16;
/// The floats from one line of a panel to the next. The padding spreads a column over several banks.
inline constexpr int kPitch = kSide + 4;
inline constexpr size_t kSharedBytes = 2 * kSide * kPitch * sizeof(float);
static_assert(kThreadsAcross * kThreadsAcross == kBlock && 4 * kThreadsAcross == kSide);

struct Tile {
  float at[4][4];
};

/// Of this thread's elements within the tile.
__device__ inline int first_row() { return thread_in_block() / kThreadsAcross * 4; }
__device__ inline int first_column() { return thread_in_block() % kThreadsAcross * 4; }

template <class Body>
__device__ __forceinline__ void four_times(Body body) {
#pragma unroll
  for (int i = 0; i < 4; ++i) body(i);
}

template <class Body>
__device__ __forceinline__ void for_each_element(Body body) {
  four_times([&](int r) { four_times([&](int c) { body(r, c); }); });
}

/// Joins a value of each thread that shares this one's rows. Those are half of a warp.
template <class Join>
__device__ __forceinline__ float across_row(float value, Join join) {
#pragma unroll
  for (int distance = kThreadsAcross / 2; distance > 0; distance /= 2)
    value = join(value, __shfl_xor_sync(kWholeWarp, value, distance));
  return value;
}

/// The part of a matrix that starts at one element. Beyond `rows` and `columns` it counts as zeros.
template <class T>
struct Part {
  Matrix<T> matrix;
  int rows, columns;  ///< At most kSide. They may be negative.

  __device__ Part(const Matrix<T>& whole, int64_t top, int64_t height, int64_t left, int64_t width)
      : matrix{whole.address(top, left), whole.row_stride, whole.column_stride},
        rows(static_cast<int>(std::min(height - top, int64_t{kSide}))),
        columns(static_cast<int>(std::min(width - left, int64_t{kSide}))) {}

  __device__ bool contains(int row, int column) const { return row < rows && column < columns; }
};

__device__ inline float* panel(int index) { return shared_memory<float>() + index * kSide * kPitch; }
__device__ inline Quad& quad_of(float* panel, int line, int first) {
  return *reinterpret_cast<Quad*>(panel + line * kPitch + first);
}

/// Copies the first `kColumns` columns of a part, times `factor`, to a panel whose lines are its rows or its
/// columns.
template <int kColumns, bool kTransposes>
__device__ __forceinline__ void stage(float* to, const Part<const float>& part, float factor) {
  constexpr int kRowsAtOnce = kBlock / kColumns, kTurns = kSide / kRowsAtOnce;
  const int top = thread_in_block() / kColumns, column = thread_in_block() % kColumns;
  const float* from = part.matrix.address(top, column);
  float values[kTurns];
#pragma unroll
  for (int i = 0; i < kTurns; ++i, from += kRowsAtOnce * part.matrix.row_stride)
    values[i] = part.contains(top + i * kRowsAtOnce, column) ? *from : 0;
#pragma unroll
  for (int i = 0; i < kTurns; ++i) {
    const int row = top + i * kRowsAtOnce;
    to[kTransposes ? column * kPitch + row : row * kPitch + column] = values[i] * factor;
  }
}

/// Adds the product of the first `terms` lines of the two panels, which have just been written.
__device__ __forceinline__ void add_panels(Tile& sums, int terms) {
  __syncthreads();
#pragma unroll 4
  for (int line = 0; line < terms; ++line) {
    const Quad left = quad_of(panel(0), line, first_row()), right = quad_of(panel(1), line, first_column());
    for_each_element(
        [&](int r, int c) { sums.at[r][c] = std::fma(left.lane[r], right.lane[c], sums.at[r][c]); });
  }
  __syncthreads();
}

/// Rows of a matrix, from `first` on.
struct Rows {
  Matrix<const float> matrix;
  int64_t first, count;  ///< The second is that of the whole matrix.
};

/// (factor * a) b^T, where both have `depth` columns.
__device__ __forceinline__ Tile dot_products(const Rows& a, float factor, const Rows& b, int64_t depth) {
  Tile sums{};
#pragma unroll 1
  for (int64_t left = 0; left < depth; left += kWarp) {
    stage<kWarp, true>(panel(0), {a.matrix, a.first, a.count, left, depth}, factor);
    stage<kWarp, true>(panel(1), {b.matrix, b.first, b.count, left, depth}, 1);
    add_panels(sums, static_cast<int>(std::min(depth - left, int64_t{kWarp})));
  }
  return sums;
}

/// Adds the product of `weights`, or of its transpose, and `part`. Weights for rows that the part lacks are
/// not read.
template <bool kTransposed>
__device__ __forceinline__ void add_product(Tile& sums, const Tile& weights, const Part<const float>& part) {
  if (part.columns <= 0) return;
  const auto& w = weights.at;
  four_times([&](int i) {
    if (kTransposed) {
      quad_of(panel(0), first_row() + i, first_column()) = {{w[i][0], w[i][1], w[i][2], w[i][3]}};
    } else {
      quad_of(panel(0), first_column() + i, first_row()) = {{w[0][i], w[1][i], w[2][i], w[3][i]}};
    }
  });
  stage<kSide, false>(panel(1), part, 1);
  add_panels(sums, part.rows);
}

__device__ __forceinline__ void store(const Part<float>& part, const Tile& tile) {
  for_each_element([&](int r, int c) {
    if (part.contains(first_row() + r, first_column() + c))
      part.matrix.at(first_row() + r, first_column() + c) = tile.at[r][c];
  });
}

}  // namespace ebb::cuda::tiles
