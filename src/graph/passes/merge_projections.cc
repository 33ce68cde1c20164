#include "ebb/ops/creation.h"
#include "ebb/ops/movement.h"
#include "graph/passes/passes.h"
#include "graph/rewrite.h"
#include "ops/apply.h"
#include "ops/attention.h"
#include "ops/products.h"
#include "ops/view.h"

// Attention reads strided operands at no cost, so its query, key and value can be slices of one product.
namespace ebb {
namespace {

struct Projection {
  size_t operand;
  FusedLinear linear;
  std::vector<const Node*> views;  ///< From the attention back to the product.
};

std::optional<Projection> projection_behind(const Node& attention, size_t operand) {
  Projection projection{operand};
  Tensor x = attention.inputs[operand];
  while (fusible(x, kReshape) || fusible(x, kPermute)) {
    projection.views.push_back(producer(x));
    x = producer(x)->inputs[0];
  }
  const Node* product = fusible(x, kFusedLinear);
  if (!product) return std::nullopt;
  projection.linear = FusedLinear::of(product->inputs, product->attrs);
  const FusedLinear& linear = projection.linear;
  const bool is_plain =
      linear.attrs == FusedLinearAttrs{linear.attrs.depth, linear.attrs.columns} && !linear.other;
  return is_plain && (!linear.bias || is_constant(linear.bias)) ? std::optional(projection) : std::nullopt;
}

Tensors merge(const Node& node) {
  if (!node.is(kAttention)) return {};
  std::vector<Projection> group;
  for (const size_t operand : {2, 1, 0}) {  // In cross-attention only the query has another source.
    const std::optional<Projection> found = projection_behind(node, operand);
    const bool belongs =
        found && (group.empty() || (same_value(found->linear.x, group[0].linear.x) &&
                                    found->linear.attrs.depth == group[0].linear.attrs.depth));
    if (belongs) group.push_back(*found);
  }
  if (group.size() < 2) return {};

  Tensors matrices, biases;
  for (const Projection& projection : group) {
    const FusedLinear& linear = projection.linear;
    matrices.push_back(linear.matrix);
    biases.push_back(linear.bias ? linear.bias : zeros({linear.attrs.columns}));
  }
  const Tensor matrix = cat(matrices, 1);
  const Tensor merged = FusedLinear{.x = group[0].linear.x,
                                    .matrix = matrix,
                                    .bias = cat(biases),
                                    .attrs = {matrix.size(0), matrix.size(1)}}();

  Tensors in = node.inputs;
  int64_t first = 0;
  for (const auto& [operand, linear, views] : group) {
    in[operand] = narrow(merged, -1, first, linear.attrs.columns);
    for (auto view = views.rbegin(); view != views.rend(); ++view) {
      in[operand] = apply(*(*view)->op, {in[operand]}, (*view)->attrs);
    }
    first += linear.attrs.columns;
  }
  return apply_all(kAttention, in, node.attrs);
}

}  // namespace

void merge_projections(Graph& graph) {
  rewrite(graph, [](const Node& node) { return merge(node); });
}

}  // namespace ebb
