#pragma once

#include <optional>

#include "ebb/model.h"
#include "runtime/run/program.h"

namespace ebb {

class MemoryBudget;
class Variants;

struct detail::ModelImpl {
  /// Null without a memory limit. First, so that it outlives the memory that the program holds.
  std::shared_ptr<MemoryBudget> budget;
  /// The model that holds this one's weights, if it has only some of that model's outputs.
  std::optional<Model> origin;
  std::unique_ptr<Program> program;
  /// Null if no run can need one, and under a memory limit, which a second program could not be held to.
  std::shared_ptr<const Variants> variants;
  int threads;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  int64_t process_bytes = 0;  ///< The memory of the process besides tensors.
  int64_t memory_limit = 0;
  double load_seconds = 0;
};

/// Optimises a graph without reading its weights. The result can be asked about, but not run.
std::shared_ptr<detail::ModelImpl> prepare_model(Graph graph, const LoadOptions& options,
                                                 const Backend& backend,
                                                 const LoadedConstants* shared = nullptr);
/// The same, for the device that the options name.
std::shared_ptr<detail::ModelImpl> prepare_model(Graph graph, const LoadOptions& options);
/// Reads a prepared model's weights, unless no run of it could keep to its memory limit.
Model finish_model(std::shared_ptr<detail::ModelImpl> model);
/// `prepare_model`, and then `finish_model`.
Model make_model(Graph graph, const LoadOptions& options, const Backend& backend);
Model make_model(Graph graph, const LoadOptions& options);

/// Model::run by position, for a caller that learns the outputs' sizes from the run.
void run_model(const Model& model, TensorList in, std::span<Tensor> out, const RunOptions& options,
               const OutputSupplier* supply);

/// Calls `work` within the model's memory limit, if it has one: see MemoryBudget::run.
void within_limit(const detail::ModelImpl& model, TensorList given, FunctionRef<void()> work);

/// The position of the input of this name. Throws if there is none.
size_t input_index(const Model& model, std::string_view name);
/// Inputs in the model's order. Throws if one is unknown, repeated or missing.
SmallVector<Tensor, 16> order_inputs(const Model& model, const NamedTensors& given);

/// The operators that a run goes through, views included, in order.
std::vector<std::string> operator_names(const Model& model);

/// From "f32", "bf16" or "tf32".
Precision parse_precision(std::string_view name);
/// From "auto", "view" or "copy".
SplitMode parse_split_mode(std::string_view name);

}  // namespace ebb
