#pragma once

#include "graph/graph.h"

namespace ebb::cuda {

/// Turns the constants that a graph holds on the host into weights, so that they reach the device once, while
/// the model loads, and not in every run.
void keep_constants_on_device(Graph& graph);

}  // namespace ebb::cuda
