#include "core/check.h"
#include "graph/passes/passes.h"
#include "graph/rewrite.h"
#include "graph/rows/passes.h"
#include "ops/products/span_attention.h"

namespace ebb {
namespace {

/// Reduces the number of ways in which a pattern can be written, so that later passes find it.
void tidy(Graph& graph) {
  remove_dead_code(graph);
  simplify_views(graph);
  remove_identities(graph);
  merge_common_code(graph);
}

}  // namespace

void recognize_composites(Graph& graph) {
  tidy(graph);
  rejoin_pieces(graph);
  simplify_views(graph);
  recognize_norms(graph);
  recognize_softmax(graph);
  recognize_activations(graph);
  recognize_atan2(graph);
  fuse_attention(graph);
}

void decompose_for(Graph& graph, const Backend& backend) {
  const auto decomposition_of = [&](const Node& node) {
    Decomposition decompose = nullptr;
    blaming(&node, [&] { decompose = backend.decomposition_for(*node.op); });
    return decompose;
  };
  // A decomposition may call operators that need one too.
  while (std::ranges::any_of(graph.nodes,
                             [&](const auto& node) { return decomposition_of(*node) != nullptr; })) {
    rewrite(graph, [&](const Node& node) {
      const Decomposition decompose = decomposition_of(node);
      return decompose ? decompose(node.inputs, node.attrs) : Tensors();
    });
  }
}

void optimize(Graph& graph, const LoadOptions& options, const Backend& backend) {
  widen_halves(graph);
  recognize_composites(graph);
  const bool can_pack = backend.kernel_for(kSpanAttention).run;
  require(can_pack || !options.skip_padding, "skip_padding: the {} back end cannot skip it", backend.name());
  if (options.skip_padding) zero_padding(graph);
  drop_dead_rows(graph);
  if (can_pack) pack_tokens(graph, options.skip_padding);
  decompose_for(graph, backend);
  backend.lower(graph, options);
}

void optimize_step(Graph& graph, const Backend& backend) {
  tidy(graph);
  decompose_for(graph, backend);
  backend.lower_step(graph);
}

void hoist_constants(Graph& graph) {
  std::stable_partition(graph.nodes.begin(), graph.nodes.end(),
                        [](const auto& node) { return node->constant; });
}

}  // namespace ebb
