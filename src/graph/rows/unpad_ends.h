#pragma once

#include "graph/graph.h"

namespace ebb {

/// For a graph whose layers `pack_given_spans` has packed. Has it embed only the packed tokens, and pool them
/// where they lie, so that neither end makes a row for padding.
void unpad_ends(Graph& graph);

}  // namespace ebb
