#include "graph/passes/passes.h"

namespace ebb {

void optimize(Graph& graph, const PassOptions& options) {
  // Tidy up, so that patterns have few spellings.
  merge_common_code(graph);

  // Recognise composite operators.

  // Fold into weights, pack them, and fuse epilogues.
  fold_into_convolutions(graph);
  pack_convolutions(graph, options.winograd);
  fuse_convolution_epilogues(graph);

  // Fuse what is left.
}

}  // namespace ebb
