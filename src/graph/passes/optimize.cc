#include "graph/passes/passes.h"

namespace ebb {

void optimize(Graph& graph, [[maybe_unused]] const PassOptions& options) {
  // Tidy up, so that patterns have few spellings.
  merge_common_code(graph);

  // Recognise composite operators.

  // Fold into weights, pack them, and fuse epilogues.

  // Fuse what is left.
}

}  // namespace ebb
