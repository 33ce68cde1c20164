#pragma once

#include <cstddef>

#include "kernels/panel.h"

// Products of bytes. The sums are exact, so every instruction set gives the same integers.
namespace ebb::kernels {

/// The weights of a product, less their zero points.
struct ByteMatrix {
  const uint8_t* data;
  int64_t row_stride, column_stride;
  const uint8_t* zero_points;  ///< Null, or one for each column.
  int64_t zero_point_stride;
  bool is_signed;
};

/// Packed bytes are panels of `panel_width` columns. An int32 holds four steps of a column, and each panel
/// ends with its columns' sums and zero points. This gives the rows of a panel.
constexpr int64_t packed_byte_rows(int64_t depth) { return (depth + 3) / 4 + 2; }
void pack_bytes(const ByteMatrix& b, int64_t depth, int64_t columns, int32_t* packed);

/// (A - zero_point) B, modulo 2^32. With `scales` the result is float32: epilogue(sum * scale).
struct IntegerGemm {
  int64_t rows, columns, depth;
  const uint8_t* a;  ///< Row-major.
  uint8_t zero_point;
  const int32_t* packed_b;
  void* c;  ///< Row-major int32 or float32.
  const float* scales = nullptr;
  int64_t scale_stride = 0;  ///< From one column's to the next.
  Epilogue epilogue;
};

/// Uses all threads.
void integer_gemm(const IntegerGemm& product);

}  // namespace ebb::kernels
