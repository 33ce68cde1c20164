#pragma once

#include <optional>

#include "ebb/tensor.h"

#pragma GCC visibility push(default)

// Operators that return views: they move no elements.
namespace ebb {

/// One size may be -1. Copies only if the strides allow no view.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor flatten(const Tensor& x, int64_t start_dim = 0, int64_t end_dim = -1);
/// Drops those of `dims` (of all axes, if empty) that have size one. A symbolic size is dropped only if it
/// is named, and must then be one.
Tensor squeeze(const Tensor& x, IntList dims = {});
Tensor unsqueeze(const Tensor& x, int64_t dim);
Tensor permute(const Tensor& x, IntList dims);
Tensor transpose(const Tensor& x, int64_t dim0, int64_t dim1);
Tensor movedim(const Tensor& x, IntList source, IntList destination);
/// A size of -1 keeps the axis as it is.
Tensor expand(const Tensor& x, const Shape& shape);
/// x[start:end:step] along `dim`, by Python's rules.
Tensor slice(const Tensor& x, int64_t dim, const std::optional<Dim>& start, const std::optional<Dim>& end,
             int64_t step = 1);
Tensor narrow(const Tensor& x, int64_t dim, const Dim& start, const Dim& length);
Tensor select(const Tensor& x, int64_t dim, const Dim& index);
Tensors split(const Tensor& x, int64_t split_size, int64_t dim = 0);
Tensors split_with_sizes(const Tensor& x, const Shape& sizes, int64_t dim = 0);
Tensors chunk(const Tensor& x, int64_t chunks, int64_t dim = 0);
Tensors unbind(const Tensor& x, int64_t dim = 0);

/// Whether a model makes the equal pieces of a split views, or contiguous copies. kAuto takes the cheaper for
/// each shape.
enum class SplitMode : uint8_t { kAuto, kView, kCopy };

}  // namespace ebb

#pragma GCC visibility pop
