#pragma once

#include "graph/graph.h"

namespace ebb {

/// Optimises the graph of a training step whose large matrices are constants. Unlike `optimize_step`, it
/// holds each of them once and at its stored size, for both the product and its gradient.
void optimize_frozen_step(Graph& graph);

/// For a forward graph with frozen weights, which will be replayed under autograd. Its quantised matrices are
/// then held once, at their stored size, and its activations are not rounded.
void lower_for_eager_gradients(Graph& graph);

/// Whether a node of such a graph is attention or a deep product, and so takes long to compute again.
bool is_costly(const Node& node);

}  // namespace ebb
