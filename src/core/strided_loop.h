#pragma once

#include <array>

#include "core/function_ref.h"
#include "core/layout.h"

namespace ebb {

/// One operand of a row: where it starts, and the bytes from one element to the next.
struct Row {
  std::byte* data;
  int64_t stride;
  int64_t step;  ///< In a block of rows, the bytes from one row to the next.

  template <class T>
  T& at(int64_t index) const {
    return *reinterpret_cast<T*>(data + index * stride);
  }
};

/// Walks strided operands of one shape as one-dimensional rows, so that kernels need not know ranks.
///
/// Axes are ordered by the first operand's strides, and merged wherever all operands allow, so dense
/// operands make a single row. Nothing is allocated.
class StridedLoop {
 public:
  static constexpr int kMaxOperands = 8;
  using Body = FunctionRef<void(const Row* rows, int64_t length)>;
  using BlockBody = FunctionRef<void(const Row* rows, int64_t length, int64_t count)>;

  explicit StridedLoop(IntList sizes);

  /// Adds an operand, broadcast to the loop's sizes.
  StridedLoop& add(const Tensor& x);
  /// Adds an operand with one stride for each axis of the loop, counted in items.
  StridedLoop& add(void* data, int64_t item_size, IntList strides);

  /// Calls `body` on every row, or on pieces of rows, with at least `grain` elements to a thread.
  void run(int64_t grain, Body body);
  /// The same, with `count` evenly spaced rows in one call, which keeps short rows cheap.
  void run_blocks(int64_t grain, BlockBody body);

 private:
  struct Axis {
    int64_t size;
    std::array<int64_t, kMaxOperands> strides;
  };

  void simplify();
  void run_range(int64_t begin, int64_t end, BlockBody body) const;

  int rank_;
  int operands_ = 0;
  std::array<std::byte*, kMaxOperands> data_;
  std::array<Axis, kMaxRank> axes_;
};

}  // namespace ebb
