#pragma once

#include <string_view>

#include "ebb/scalar.h"
#include "ebb/tensor.h"

#pragma GCC visibility push(default)

// Operators that copy elements into a new arrangement.
namespace ebb {

/// `to` and `contiguous` return x itself if there is nothing to do. A floating value that does not fit an
/// integer dtype saturates, and NaN becomes zero.
Tensor to(const Tensor& x, DType dtype);
Tensor contiguous(const Tensor& x);
Tensor clone(const Tensor& x);

Tensor cat(TensorList tensors, int64_t dim = 0);
Tensor stack(TensorList tensors, int64_t dim = 0);
Tensor flip(const Tensor& x, IntList dims);
Tensor roll(const Tensor& x, IntList shifts, IntList dims = {});
Tensor repeat(const Tensor& x, const Shape& repeats);
/// `pads` holds (before, after) pairs, starting from the last axis; negative ones crop.
/// `mode` is "constant", "reflect", "replicate" or "circular".
Tensor pad(const Tensor& x, const Shape& pads, std::string_view mode = "constant", const Scalar& value = 0);
Tensor tril(const Tensor& x, const Dim& diagonal = 0);
Tensor triu(const Tensor& x, const Dim& diagonal = 0);

}  // namespace ebb

#pragma GCC visibility pop
