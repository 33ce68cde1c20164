#pragma once

#include "autograd/step.h"

// For steps that run a graph of their own. That inner graph is the steps from time `since` on.
namespace ebb::autograd {

/// The edges by which the inner graph of `outputs` leads to earlier steps, in an order that depends on the
/// graph's structure alone.
Edges frontier(TensorList outputs, uint64_t since);

/// The gradients that the inner graph sends along `targets`. No earlier step runs, nor any hook of one.
Tensors backward_within(TensorList outputs, TensorList gradients, uint64_t since, List<Edge> targets,
                        bool retain_graph);

/// For a hook that runs after a gradient has been accumulated: calls `finish` once that backward has done all
/// else.
void at_end_of_backward(std::function<void()> finish);

/// Whether the backward that is running on this thread keeps its graph for another.
bool is_graph_retained();

}  // namespace ebb::autograd
