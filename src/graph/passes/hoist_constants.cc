#include <algorithm>

#include "graph/passes/passes.h"

namespace ebb {

void hoist_constants(Graph& graph) {
  std::stable_partition(graph.nodes.begin(), graph.nodes.end(),
                        [](const auto& node) { return node->constant; });
}

}  // namespace ebb
