#pragma once

#include "ops/operator.h"

// A *coded matrix* is how training holds quantised weights that have no block format. Its elements are one
// run of codes, several to a byte, and each *block* of that run has a scale and a zero point. Its operands
// are:
//
// - the codes, as a vector of bytes;
// - their *levels*, float32 [256, codes in a byte]: the numbers that each byte stands for, in order;
// - a vector of float32 or float16 scales;
// - a vector of uint8, int8 or float32 zero points, or none.
//
// A weight is (level - zero point) * scale.
namespace ebb {

struct CodedAttrs {
  int64_t block_length;
  int64_t rows, columns;
  /// In codes: between rows, between columns, and from the start of the run. One of the strides is 1.
  int64_t row_stride, column_stride = 1, offset = 0;

  bool operator==(const CodedAttrs&) const = default;

  CodedAttrs transposed() const { return {block_length, columns, rows, column_stride, row_stride, offset}; }
  CodedAttrs sliced(int64_t axis, int64_t first, int64_t count) const;
};

/// Takes the four operands and optional ids, and gives those rows or else all, as float32.
extern const Operator kDecodeRows;

/// Takes float32 x [..., rows] and the four operands, and gives x times the matrix, which is never whole in
/// memory. It has a gradient for x.
extern const Operator kCodedProduct;

}  // namespace ebb
