#pragma once

#include <string>

#include "ebb/tensor.h"

#pragma GCC visibility push(default)

// NumPy's files. Every version, order and endianness is read. NumPy stores bfloat16 as two raw bytes ("V2"),
// and so does Ebb. A file that is written appears whole or not at all.
namespace ebb {

Tensor load_npy(const std::string& path);
/// Compressed or not, in the archive's order.
NamedTensors load_npz(const std::string& path);

void save_npy(const std::string& path, const Tensor& x);
void save_npz(const std::string& path, const NamedTensors& tensors);

}  // namespace ebb

#pragma GCC visibility pop
