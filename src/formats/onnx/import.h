#pragma once

#include <span>
#include <string>

#include "graph/tracer.h"

namespace ebb {

namespace onnx {
class Source;
}

/// The graph of an ONNX model, as written. Large weights are checked but not read: their nodes keep the file
/// open, or refer to `bytes`, until the graph is destroyed.
Graph import_onnx(const std::string& path);
Graph import_onnx(std::span<const std::byte> bytes);
Graph import_onnx(const onnx::Source& source);

/// A stored tensor that has been checked but not read.
struct Initializer {
  std::string name;
  Type type;
  WeightReader read;
};

struct TrainableGraph {
  Graph graph;  ///< Takes the model's own inputs, and then `parameters`.
  std::vector<Initializer> parameters;
};

/// `import_onnx`, but the initializers that look like learned weights become inputs.
TrainableGraph import_trainable(const std::string& path);

}  // namespace ebb
