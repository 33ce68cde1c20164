// Has a packed convolution apply an activation, and add or multiply by another tensor, as it stores results.

#include "graph/passes/passes.h"
#include "graph/rewrite.h"
#include "ops/apply.h"
#include "ops/binary.h"
#include "ops/packed_convolution.h"
#include "ops/unary.h"

namespace ebb {
namespace {

using kernels::Activation;
using kernels::Join;

Tensors fuse_activation(const Node& node) {
  const Node* convolution = node.inputs.empty() ? nullptr : fusible(node.inputs[0], kPackedConvolution);
  if (!convolution) return {};
  const std::optional<Activation> activation = as_activation(*node.op, node.inputs, node.attrs);
  PackedConvolutionAttrs attrs = convolution->attrs.as<PackedConvolutionAttrs>();
  if (!activation || attrs.activation.kind != Activation::kNone || attrs.join != Join::kAddBefore) return {};
  attrs.activation = *activation;
  return {apply(kPackedConvolution, convolution->inputs, std::move(attrs))};
}

Tensors fuse_join(const Node& node) {
  if (node.inputs[0].shape() != node.inputs[1].shape()) return {};
  for (size_t side = 0; side < 2; ++side) {
    const Node* convolution = fusible(node.inputs[side], kPackedConvolution);
    if (!convolution || convolution->inputs[3]) continue;
    PackedConvolutionAttrs attrs = convolution->attrs.as<PackedConvolutionAttrs>();
    if (!attrs.takes_other()) continue;
    const bool activates = attrs.activation.kind != Activation::kNone;
    attrs.join = node.is(kMul) ? Join::kMultiplyAfter : activates ? Join::kAddAfter : Join::kAddBefore;
    Tensors inputs = convolution->inputs;
    inputs[3] = node.inputs[1 - side];
    return {apply(kPackedConvolution, inputs, std::move(attrs))};
  }
  return {};
}

}  // namespace

void fuse_convolution_epilogues(Graph& graph) {
  rewrite(graph, [](const Node& node) {
    return node.is(kAdd) || node.is(kMul) ? fuse_join(node) : fuse_activation(node);
  });
}

}  // namespace ebb
