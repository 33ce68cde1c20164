// Fuses connected elementwise operators into one tiled pass. It runs last, on what no epilogue has taken.
#include "cpu/elementwise/chain.h"
#include "cpu/lowering/lowering.h"
#include "graph/passes/elementwise_chains.h"
#include "graph/rewrite.h"
#include "ops/normalization/normalization.h"

namespace ebb {
namespace {

struct TiledChainBuilder : ChainBuilder {
  static constexpr size_t kMaxNodes = 32;
  static constexpr size_t kMaxInputs = Chain::kMaxInputs;

  static bool accepts(const Node& node) { return ChainBuilder::accepts(*node.op, node.attrs); }
};

/// A batch norm that no convolution took in is an elementwise operator, once its scale is worked out.
Tensors lower_batch_norm(const Node& node) {
  const auto is_fixed = [](const Tensor& x) { return !x || is_constant(x); };
  if (!node.is(kBatchNorm) || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_fixed)) return {};
  return {batch_norm_by_elements(node.inputs, node.attrs.as<BatchNormAttrs>().eps)};
}

}  // namespace

void fuse_elementwise_chains(Graph& graph) {
  rewrite(graph, &lower_batch_norm);
  fuse_chains<TiledChainBuilder>(graph);
}

}  // namespace ebb
