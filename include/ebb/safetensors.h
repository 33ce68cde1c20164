#pragma once

#include <map>
#include <string>

#include "ebb/tensor.h"

#pragma GCC visibility push(default)

// Named tensors in the safetensors format, which is how a state dict is stored.
namespace ebb {

using Metadata = std::map<std::string, std::string>;

/// The file appears whole or not at all.
void save_safetensors(const std::string& path, const NamedTensors& tensors, const Metadata& metadata = {});
/// In the order of the file's header. Nothing refers to the file afterwards.
NamedTensors load_safetensors(const std::string& path, Metadata* metadata = nullptr);

/// True for a regular file that starts as this format does, whatever its name.
bool is_safetensors(const std::string& path);

}  // namespace ebb

#pragma GCC visibility pop
