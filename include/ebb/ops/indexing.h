#pragma once

#include <string_view>
#include <utility>

#include "ebb/tensor.h"

#pragma GCC visibility push(default)

// Indices are int32 or int64. A negative one counts from the end, and one out of range is an error.
namespace ebb {

/// Replaces axis `dim` of x by the axes of `index`, which may have any rank.
Tensor index_select(const Tensor& x, int64_t dim, const Tensor& index);
Tensor index_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);
Tensor gather(const Tensor& x, int64_t dim, const Tensor& index);
/// `reduce` is empty (the last write wins), "sum", "prod", "amax" or "amin".
Tensor scatter(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
               std::string_view reduce = {});
/// x[indices...] with integer or boolean arrays. An undefined index keeps its axis whole.
Tensor index(const Tensor& x, TensorList indices);
/// A copy of x with x[indices...] set to `values`, or combined with them as in `scatter`.
Tensor index_put(const Tensor& x, TensorList indices, const Tensor& values, std::string_view reduce = {});
/// One row of coordinates for each non-zero element.
Tensor nonzero(const Tensor& x);

/// Both return values and indices, and are stable. NaN sorts as the largest value.
std::pair<Tensor, Tensor> sort(const Tensor& x, int64_t dim = -1, bool descending = false);
std::pair<Tensor, Tensor> topk(const Tensor& x, const Dim& k, int64_t dim = -1, bool largest = true);
Tensor argsort(const Tensor& x, int64_t dim = -1, bool descending = false);
/// The first position in the last axis of `sorted` whose value is at least (with `right`, above) each of
/// `values`. If `sorted` has leading axes, `values` has the same ones.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool out_int32 = false, bool right = false);
Tensor bucketize(const Tensor& x, const Tensor& boundaries, bool out_int32 = false, bool right = false);

}  // namespace ebb

#pragma GCC visibility pop
