#pragma once

#include "graph/graph.h"

namespace ebb {

struct PassOptions {
  bool winograd = true;
};

/// Runs all the passes, in their order.
void optimize(Graph& graph, const PassOptions& options);

/// Merges nodes that apply one operator to equal inputs.
void merge_common_code(Graph& graph);

}  // namespace ebb
