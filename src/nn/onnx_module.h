#pragma once

#include "ebb/model.h"
#include "ebb/nn/onnx.h"
#include "formats/onnx/import.h"

namespace ebb::nn {

/// What `from_onnx` returns. It can be traced, and so planned, before its weights are read.
class OnnxModule : public Module {
 public:
  OnnxModule(const std::string& path, const std::vector<std::string>& freeze);

  void load_weights();

  Tensor forward(const Tensor& x) override;
  Tensors forward_all(TensorList inputs) override;

  const Graph& graph() const { return graph_; }
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  /// The parameters, then the large constants.
  Tensors state() const;
  int64_t weights_bytes() const;

  /// If the first output is a sigmoid or a softmax, makes it that operator's input instead, from which a loss
  /// is more accurate. For a softmax it returns the axis.
  void skip_final_sigmoid();
  std::optional<int64_t> skip_final_softmax();

 private:
  void make_constants_inputs();

  Graph graph_;
  std::vector<TensorInfo> inputs_;
  std::vector<Initializer> stored_;  // What the graph's inputs after `inputs_` stand for.
};

}  // namespace ebb::nn
