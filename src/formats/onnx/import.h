#pragma once

#include <span>
#include <string>

#include "graph/graph.h"

namespace ebb {

/// The graph of an ONNX model, as written. Large weights are checked but not read: their nodes keep the file
/// open, or refer to `bytes`, until the graph is destroyed.
Graph import_onnx(const std::string& path);
Graph import_onnx(std::span<const std::byte> bytes);

}  // namespace ebb
