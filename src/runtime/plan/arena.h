// The arena is the one block of memory that holds a plan's intermediate tensors. Buffers that are never alive
// at the same time share its bytes.

#pragma once

#include "runtime/plan/plan.h"

namespace ebb {

/// A storage with no memory yet, for the buffer at `index` of a plan.
std::shared_ptr<detail::Storage> new_planned_storage(int64_t bytes, size_t index, const Backend* device);
/// False while x lies in such a storage, as a weight does until it is loaded.
bool is_placed(const Tensor& x);
/// The index of the buffer that x lies in, or kNone for an input, a weight or a constant.
size_t buffer_of(const Plan& plan, const Tensor& x);
/// True if x is every element of the buffer, once.
bool fills(const Tensor& x, const Buffer& buffer);

/// Finds the buffers' lifetimes, lets outputs overwrite inputs that die, and gives every buffer its offset.
void lay_out_memory(Plan& plan);

}  // namespace ebb
