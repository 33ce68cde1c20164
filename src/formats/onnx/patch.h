#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ebb/tensor.h"

namespace ebb {

/// An ONNX file, and each place where one of its side files may lie.
std::vector<std::string> files_of_model(const std::string& path);

/// Copies an ONNX file byte for byte, apart from the elements of the named initializers of its main graph.
/// The values must have those initializers' shapes, and are converted to their dtypes. The two paths may be
/// one.
///
/// The copy does not depend on the source's side files. It is a single file if that takes at most
/// `largest_file` bytes, protobuf's limit; otherwise its large tensors go to `output_path` + ".data".
void write_with_initializers(const std::string& source_path, const NamedTensors& values,
                             const std::string& output_path, int64_t largest_file = INT32_MAX);

}  // namespace ebb
