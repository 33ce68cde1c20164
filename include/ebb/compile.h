#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ebb/model.h"
#include "ebb/nn/module.h"

#pragma GCC visibility push(default)

// Turning eager code into a graph, by calling it once on tensors that have shapes but no elements. The
// examples give only dtypes and shapes. Code that reads a value, or writes to a tensor that it did not
// compute, is refused.
namespace ebb {

using Computation = std::function<Tensors(TensorList inputs)>;

struct TraceOptions {
  /// By default "input" and "output", numbered as "input_0" if there are several.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  /// By an input's name: the axes whose size is left open, each with a name. Axes of one name are of one
  /// size. An output may be listed too, which checks that those axes of it are open.
  std::map<std::string, std::map<int64_t, std::string>> dynamic_axes;
};

/// A model with its own copy of the present weights.
Model compile(const Computation& computation, TensorList examples, const TraceOptions& trace = {},
              const LoadOptions& options = {});
Model compile(nn::Module& module, TensorList examples, const TraceOptions& trace = {},
              const LoadOptions& options = {});

/// Writes an ONNX model of opset 19, whole or not at all. Tensors among `weights` keep those names.
void export_onnx(const Computation& computation, TensorList examples, const std::string& path,
                 const TraceOptions& trace = {}, const NamedTensors& weights = {});
/// The module is traced in evaluation mode, and left in the mode that it had.
void export_onnx(nn::Module& module, TensorList examples, const std::string& path,
                 const TraceOptions& trace = {});

}  // namespace ebb

#pragma GCC visibility pop
