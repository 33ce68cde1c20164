#pragma once

#include <map>
#include <set>

#include "nn/onnx_module.h"
#include "train/settings.h"

namespace ebb::train {

/// The tensors that the settings choose. With adapters, only those that `train` names learn themselves.
onnx::Selection selection_of(const Settings& settings, bool follows_first_rule = false);

/// An ONNX file as it is trained, which may differ in two ways from the file that is written.
///
/// With `settings.lora`, each frozen matrix W of a product acts as W + (alpha / rank) * left * right, where
/// the two thin factors, its *adapter*, are trained. The output has the sum in W's place.
///
/// After `keep_rows`, a table of embeddings holds only the rows that the data can reach.
class TunedModel : public nn::OnnxModule {
 public:
  TunedModel(const std::string& path, const Settings& settings, const onnx::Selection& selection);

  /// Promises that this input holds none but these ids, which are sorted. The other rows of a table that it
  /// indexes then take no memory and no time, and are written as they were.
  void keep_rows(size_t input, const std::vector<int64_t>& ids);

  /// Which layers of the graphs leave padding out. Dropout inside attention keeps those for training from
  /// doing so, and a convolution those before it.
  enum class Packed : uint8_t { kNone, kSome, kAll };

  /// Has the layers leave padding out, where the graph allows that. Unless none does, `compute` then takes
  /// two added inputs: the GivenSpans, and an int64 [tokens, 0] whose size counts the tokens in them. No
  /// other rewrite may follow.
  Packed skip_padding();

  onnx::PlannedCopy plan_output(const std::string& path) const;

 private:
  void add_adapters(const Settings& settings);
  void add_adapter(const onnx::Entry& entry, bool is_transposed, int64_t rank, uint64_t seed);
  void use_adapters(Graph& graph);
  void shrink_table(const onnx::Entry& entry, const std::vector<int64_t>& ids);
  onnx::Encoding merged(const onnx::Entry& entry, bool is_transposed) const;
  onnx::Encoding whole_table(const onnx::Entry& entry) const;

  double adapter_scale_ = 0;
  std::set<std::string> adapted_;
  std::map<std::string, std::vector<int64_t>> kept_rows_;
};

}  // namespace ebb::train
