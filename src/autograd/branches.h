#pragma once

#include <string>

#include "ebb/reversible.h"

// Calling the branches and couplings of a reversible sequence, with errors that name the block.
namespace ebb::autograd {

/// Branch `index` changes this stream, and reads the other.
constexpr size_t target_of(size_t index) { return index % 2; }
constexpr size_t source_of(size_t index) { return 1 - index % 2; }

/// For example "reversible block 3, branch G".
std::string branch_name(size_t index);

Tensors split_streams(const Tensor& x, List<Branch> branches, int64_t split_dim);

Tensors call_branch(const Branch& branch, size_t index, const Tensor& source);
/// The coupling, forwards and backwards, in the dtype of the stream given.
Tensor couple(const Branch& branch, size_t index, const Tensor& x, TensorList results);
Tensor uncouple(const Branch& branch, size_t index, const Tensor& y, TensorList results);

/// The sequence as ordinary operators.
Tensor apply_plainly(const Tensor& x, List<Branch> branches, int64_t split_dim);

}  // namespace ebb::autograd
