#pragma once

#include "graph/graph.h"

namespace ebb {

/// DeBERTa multiplies with batch and heads merged into one axis, and parts them only for the softmax. This
/// parts them for the products too, so that `fuse_attention` finds them.
void part_heads(Graph& graph);

}  // namespace ebb
