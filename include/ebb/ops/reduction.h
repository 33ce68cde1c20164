#pragma once

#include <optional>
#include <utility>

#include "ebb/tensor.h"

#pragma GCC visibility push(default)

// Reductions and scans. Empty `dims` means every axis.
namespace ebb {

Tensor sum(const Tensor& x, IntList dims = {}, bool keepdim = false);
Tensor mean(const Tensor& x, IntList dims = {}, bool keepdim = false);
Tensor prod(const Tensor& x, IntList dims = {}, bool keepdim = false);
Tensor amax(const Tensor& x, IntList dims = {}, bool keepdim = false);
Tensor amin(const Tensor& x, IntList dims = {}, bool keepdim = false);
Tensor all(const Tensor& x, IntList dims = {}, bool keepdim = false);
Tensor any(const Tensor& x, IntList dims = {}, bool keepdim = false);
Tensor logsumexp(const Tensor& x, IntList dims = {}, bool keepdim = false);
Tensor var(const Tensor& x, IntList dims = {}, double correction = 1, bool keepdim = false);
/// PyTorch's `std`, under a name that C++ allows.
Tensor stddev(const Tensor& x, IntList dims = {}, double correction = 1, bool keepdim = false);
Tensor norm(const Tensor& x, double p = 2, IntList dims = {}, bool keepdim = false);
/// The first position of the extreme value, in the flattened tensor if there is no `dim`.
Tensor argmax(const Tensor& x, std::optional<int64_t> dim = {}, bool keepdim = false);
Tensor argmin(const Tensor& x, std::optional<int64_t> dim = {}, bool keepdim = false);
/// The extreme values along `dim`, and their first positions.
std::pair<Tensor, Tensor> max_with_indices(const Tensor& x, int64_t dim, bool keepdim = false);
std::pair<Tensor, Tensor> min_with_indices(const Tensor& x, int64_t dim, bool keepdim = false);
/// Undoes broadcasting: sums x down to `shape`.
Tensor sum_to_size(const Tensor& x, const Shape& shape);

Tensor cumsum(const Tensor& x, int64_t dim);
Tensor cumprod(const Tensor& x, int64_t dim);

}  // namespace ebb

#pragma GCC visibility pop
