#pragma once

#include <utility>

#include "ebb/tensor.h"

// Which memory a tensor touches.
namespace ebb {

/// The half-open range that the elements span, counted in elements from the first. Empty if there are none.
std::pair<int64_t, int64_t> element_range(IntList sizes, IntList strides);
/// The same as addresses.
std::pair<intptr_t, intptr_t> byte_range(const Tensor& x);

/// False only if the two certainly share no byte.
bool may_overlap(const Tensor& a, const Tensor& b);
/// False only if every element of x certainly has memory of its own.
bool repeats_elements(const Tensor& x);

}  // namespace ebb
