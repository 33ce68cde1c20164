#pragma once

#include <vector>

#include "ebb/ops/embedding.h"
#include "ops/operator.h"

// A sparse gradient is a tensor with no elements of its own, whose proxy holds what each lookup contributed.
// Nothing is expanded or merged until an optimiser, or an operator that wants it dense, reads it.
namespace ebb {

/// Adds scales[i] * values[sources[i]] to row rows[i], for every i. All four are row-major.
struct RowGradients {
  Tensor rows;           ///< int64, checked against the table.
  Tensor values;         ///< float32 [n, width].
  Tensor sources;        ///< int64. If undefined, sources[i] is i.
  Tensor scales;         ///< float32. If undefined, they are one.
  int64_t skipped = -1;  ///< A row that gets nothing.
};

/// The sum of `parts`, as a sparse or a dense tensor of a table's type.
Tensor sparse_sum(Type type, std::vector<RowGradients> parts);
Tensor dense_sum(const Type& type, List<RowGradients> parts);

/// Null unless x is sparse.
const std::vector<RowGradients>* sparse_parts(const Tensor& x);

}  // namespace ebb
