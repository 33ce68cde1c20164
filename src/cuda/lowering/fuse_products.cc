#include <unordered_map>

#include "cuda/lowering/lowering.h"
#include "cuda/products/product_op.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/movement.h"
#include "graph/rewrite.h"
#include "ops/elementwise/binary.h"
#include "ops/movement/view.h"
#include "ops/products/attention.h"
#include "ops/products/products.h"

namespace ebb::cuda {
namespace {

Tensors as_biased_product(const Node& node, Precision precision) {
  const Tensor &x = node.inputs[0], &weight = node.inputs[1];
  if (node.constant || x.dtype() != DType::kFloat32 || x.rank() < 2) return {};
  const ProductAttrs attrs{precision};
  return {node.is(kLinear) ? apply(kBiasedProduct, {x, swapped(weight), node.inputs[2]}, attrs)
                           : apply(kBiasedProduct, {x, weight, Tensor()}, attrs)};
}

Tensors take_in_bias(const Node& sum) {
  for (const size_t side : {0, 1}) {
    const Tensor &y = sum.inputs[side], &bias = sum.inputs[1 - side];
    const Node* product = fusible(y, kBiasedProduct);
    if (product && !product->inputs[2] && bias.shape() == Shape{y.extent(-1)})
      return {apply(kBiasedProduct, {product->inputs[0], product->inputs[1], bias}, product->attrs)};
  }
  return {};
}

/// The product with constant weights behind an operand of attention, if nothing else reads its result.
const Node* projection_behind(Tensor x) {
  while (const Node* view = fusible(x, kReshape) ? producer(x) : fusible(x, kPermute)) x = view->inputs[0];
  const Node* product = fusible(x, kBiasedProduct);
  if (!product) return nullptr;
  const Tensor &matrix = product->inputs[1], &bias = product->inputs[2];
  const bool is_fixed = is_constant(matrix) && matrix.rank() == 2 && matrix.shape().is_static() &&
                        (!bias || (is_constant(bias) && bias.shape().is_static()));
  return is_fixed ? product : nullptr;
}

/// Attention reads strided operands at no cost, so its query, key and value can be slices of one product.
struct Projections {
  explicit Projections(const Node& attention) {
    for (const size_t operand : {2, 1, 0}) {  // In cross-attention only the query has another source.
      const Node* product = projection_behind(attention.inputs[operand]);
      if (product && (products.empty() || belongs(*product))) products.push_back(product);
    }
  }

  bool belongs(const Node& product) const {
    const Tensors& first = products[0]->inputs;
    return same_value(first[0], product.inputs[0]) && first[1].extent(0) == product.inputs[1].extent(0);
  }

  /// The columns that replace `product`. The first call makes the merged product.
  Tensor slice_for(const Node& product) {
    if (!merged) {
      Tensors matrices, biases;
      for (const Node* each : products) {
        matrices.push_back(each->inputs[1]);
        biases.push_back(each->inputs[2] ? each->inputs[2] : zeros({each->inputs[1].size(1)}));
      }
      merged = apply(kBiasedProduct, {product.inputs[0], cat(matrices, 1), cat(biases)}, product.attrs);
    }
    int64_t first = 0;
    for (size_t i = 0; products[i] != &product; ++i) first += products[i]->inputs[1].size(1);
    return narrow(merged, -1, first, product.inputs[1].size(1));
  }

  std::vector<const Node*> products;
  Tensor merged;
};

}  // namespace

void fuse_biases(Graph& graph, Precision precision) {
  rewrite(graph, [&](const Node& node) {
    return node.is(kMatmul) || node.is(kLinear) ? as_biased_product(node, precision) : Tensors();
  });
  rewrite(graph, [](const Node& node) { return node.is(kAdd) ? take_in_bias(node) : Tensors(); });
}

void merge_projections(Graph& graph) {
  std::unordered_map<const Node*, std::shared_ptr<Projections>> group_of;
  for (const auto& node : graph.nodes) {
    if (!node->is(kAttention)) continue;
    const auto group = std::make_shared<Projections>(*node);
    if (group->products.size() < 2) continue;
    for (const Node* product : group->products) group_of[product] = group;
  }
  if (group_of.empty()) return;
  hoist_constants(graph);
  rewrite(graph, [&](const Node& node) {
    const auto found = group_of.find(&node);
    return found == group_of.end() ? Tensors() : Tensors{found->second->slice_for(node)};
  });
}

}  // namespace ebb::cuda
