#pragma once

#include "cuda/common/strided.h"

// Copies. The operands of each loop are the destination and the source.
namespace ebb::cuda {

/// Copies pieces that have the same sizes and strides, such as those of a stack, without conversion.
struct Move {
  static constexpr int kMaxPieces = 32;

  int pieces = 0;
  std::byte* to[kMaxPieces];
  std::byte* from[kMaxPieces];
  Strided<2> loop;
  int bytes = 0;  ///< Of an item of the loop.
};
void run(const Move& move);

/// Copies matrices of 4-byte elements whose rows are adjacent in the source and columns in the destination.
struct Transposition {
  std::byte* to;
  std::byte* from;
  Strided<2> matrices;
  int64_t rows, columns;
  int64_t to_row_stride, from_column_stride;  ///< In bytes.
};
void run(const Transposition& transposition);

struct Conversion {
  Array to, from;
  Strided<2> loop;
};
void run(const Conversion& conversion);

struct Fill {
  std::byte* to;
  Strided<1> loop;
  uint64_t bits;
  int bytes;
};
void run(const Fill& fill);

/// start + i * step, from two scalars that are both float64 or both int64.
struct Sequence {
  Array out, start, step;
  int64_t length;
};
void run(const Sequence& sequence);

/// Pads into a dense result, whose axes are listed from the innermost.
struct Padding {
  enum Mode : uint8_t { kConstant, kReflect, kReplicate, kCircular };
  struct Axis {
    Divider padded;
    int64_t before, size, stride;  ///< The last is the input's, in bytes.
  };

  Mode mode;
  std::byte *out, *x, *value;
  int bytes;
  int64_t count;
  int rank;
  Axis axes[kMaxAxes];
};
void run(const Padding& padding);

}  // namespace ebb::cuda
