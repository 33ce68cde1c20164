#include "graph/rows/part_heads.h"

#include "ebb/ops/elementwise.h"
#include "ebb/ops/products.h"
#include "ebb/ops/view.h"
#include "graph/rewrite.h"
#include "ops/elementwise/binary.h"
#include "ops/movement/view.h"
#include "ops/normalization/normalization.h"
#include "ops/products/products.h"

namespace ebb {
namespace {

bool merges_heads(const Tensor& merged, const Tensor& parted) {
  return merged.rank() == 3 && parted.rank() == 4 &&
         merged.shape() == parted.shape().without(0).with(0, parted.extent(0) * parted.extent(1));
}

// x with the batch and the heads of `like`.
Tensor parted_as(const Tensor& x, const Tensor& like) {
  return reshape(x, like.shape().with(2, x.extent(1)).with(3, x.extent(2)));
}

bool works_head_by_head(const Node* node) {
  return node && std::ranges::all_of(node->inputs, [&](const Tensor& x) {
           return x.rank() == 3 && x.extent(0) == node->outputs[0].extent(0);
         });
}

// For the product of queries and keys, perhaps with a bias. Undefined for anything else.
Tensor parted_scores(const Tensor& scores, const Tensor& like) {
  const Node* const sum = fusible(scores, kAdd);
  const Node* const product = fusible(sum ? sum->inputs[0] : scores, kMatmul);
  if (!works_head_by_head(product) || (sum && !works_head_by_head(sum))) return {};
  const Tensor parted = matmul(parted_as(product->inputs[0], like), parted_as(product->inputs[1], like));
  return sum ? parted + parted_as(sum->inputs[1], like) : parted;
}

}  // namespace

void part_heads(Graph& graph) {
  rewrite(graph, [](const Node& node) -> Tensors {
    if (node.is(kReshape) && merges_heads(node.inputs[0], node.outputs[0])) {
      const Tensor scores = parted_scores(node.inputs[0], node.outputs[0]);
      return scores ? Tensors{scores} : Tensors();
    }
    if (!node.is(kMatmul) || !works_head_by_head(&node)) return {};
    const Tensor weights = argument_of(node.inputs[0], kReshape);
    if (!produced_by(weights, kSoftmax) || !merges_heads(node.inputs[0], weights)) return {};
    return {reshape(matmul(weights, parted_as(node.inputs[1], weights)), node.outputs[0].shape())};
  });
}

}  // namespace ebb
