#pragma once

#include <compare>
#include <cstddef>

#include "ebb/dtype.h"
#include "ebb/load_options.h"

// Products by cuBLASLt.
namespace ebb::cuda {

/// Evenly spaced matrices, each with adjacent elements along one of its axes. Distances count elements.
struct MatrixLayout {
  bool column_major = false;
  int64_t pitch = 1;  ///< From one row to the next, or from one column to the next. At least their length.
  int64_t batch_stride = 0;

  auto operator<=>(const MatrixLayout&) const = default;
};

/// [m, k] by [k, n] into a dense [m, n], `batch` times, in float32 or float64. No size is zero or above 2^31
/// - 1.
struct BlasProduct {
  DType dtype;
  int64_t batch, m, n, k;
  MatrixLayout a, b;
  Precision precision = Precision::kFloat32;

  /// It depends on sizes alone, so that the choice of algorithm, and with it the bits, do too.
  int64_t workspace_bytes() const;
  auto operator<=>(const BlasProduct&) const = default;
};

struct BlasOperands {
  const std::byte *a, *b;
  const std::byte* bias;  ///< Null, or one element for each column.
  std::byte *out, *workspace;
};

/// Returns false, with nothing queued, if the library has no algorithm for it.
bool try_to_multiply(const BlasProduct& product, const BlasOperands& operands);

void prepare_blas();

}  // namespace ebb::cuda
