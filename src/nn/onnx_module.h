#pragma once

#include "ebb/model.h"
#include "ebb/nn/onnx.h"
#include "formats/onnx/edit/editor.h"
#include "formats/onnx/training/trainable.h"

namespace ebb::nn {

/// What `from_onnx` returns. It can be traced, and so planned, before its weights are read.
///
/// If the file is in training mode, a call updates the running statistics, and after `eval` it uses them.
class OnnxModule : public Module {
 public:
  OnnxModule(const std::string& path, const onnx::Selection& selection);

  void load_weights(const Backend* device = nullptr);
  /// Closes the file. `plan_copy` cannot follow.
  void forget_file();

  Tensor forward(const Tensor& x) override;
  Tensors forward_all(TensorList inputs) override;
  void upgrade_state(NamedTensors& state, const std::string& prefix) const override;
  /// `forward_all` without rounding the outputs to a half type, or making them row-major. `added` is for the
  /// inputs that a rewrite has put after those of the members.
  Tensors compute(TensorList inputs, TensorList added = {});

  const onnx::Inventory& inventory() const { return inventory_; }
  const std::vector<onnx::Entry>& entries() const { return inventory_.entries; }
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  /// The graph for training and, if that is another, the one for inference.
  std::vector<Graph*> graphs();
  const Graph& graph() const { return variants_[0].graph; }
  /// The parameters, then the running statistics that are tracked, then the large constants.
  Tensors state() const;
  int64_t weights_bytes() const;

  // Before the weights are read, a graph may be rewritten to use other members than the file's.

  /// Adds a parameter that is trained, or else a constant.
  void add_member(const std::string& name, const Type& type, WeightReader read, bool is_trained);
  /// Gives a member another shape. The graphs must be given new inputs for it.
  void replace_member(const std::string& name, const Shape& shape, WeightReader read);
  /// The graph's input for a member, if it has one.
  Tensor input_for(const Graph& graph, const std::string& name) const;
  /// Makes the member a new input of the graph. A rewrite must then end all uses of an earlier one.
  Tensor new_input_for(Graph& graph, const std::string& name);
  const onnx::Source& source() const { return *source_; }

  /// May give the raw data of a stored tensor, in place of the elements of its member.
  using Override = FunctionRef<std::optional<onnx::Encoding>(const onnx::Entry&, const onnx::Entry::Place&)>;
  /// A copy of the file with the present weights, and with dropout and batch normalisation set for inference.
  onnx::PlannedCopy plan_copy(const std::string& path, Override raw_data_of) const;

 private:
  /// A parameter or buffer whose elements are still in the file, and how to read them.
  struct Unread {
    std::string name;
    DType stored;
    WeightReader read;
  };

  struct Variant : onnx::TrainableGraph {
    /// The name of the member for each input after the model's own.
    std::vector<std::string> members = {};
  };

  void add_member(const onnx::Entry& entry);
  size_t variant_of(const Graph& graph) const;
  void add_variant(onnx::TrainableGraph imported);

  std::optional<onnx::Source> source_;
  onnx::Inventory inventory_;
  std::vector<Variant> variants_;
  std::vector<TensorInfo> inputs_;
  std::vector<Unread> state_;
};

}  // namespace ebb::nn
