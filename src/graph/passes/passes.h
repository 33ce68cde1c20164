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

/// Folds zero padding, batch norms and constant scales and shifts into convolutions.
void fold_into_convolutions(Graph& graph);
/// Chooses a method for each convolution with constant weights, and packs them.
void pack_convolutions(Graph& graph, bool winograd);
/// Fuses activations and residuals into packed convolutions.
void fuse_convolution_epilogues(Graph& graph);

}  // namespace ebb
