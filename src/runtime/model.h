#pragma once

#include "ebb/model.h"
#include "runtime/program.h"

namespace ebb {

struct detail::ModelImpl {
  std::unique_ptr<Program> program;
  int threads;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

/// Optimises a graph without reading its weights. The result can be asked about, but not run.
std::shared_ptr<detail::ModelImpl> prepare_model(Graph graph, const LoadOptions& options);
/// `prepare_model`, and then its weights.
Model make_model(Graph graph, const LoadOptions& options);

/// The operators that a run goes through, views included, in order.
std::vector<std::string> operator_names(const Model& model);

}  // namespace ebb
