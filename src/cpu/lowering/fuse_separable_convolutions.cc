// Joins a depthwise convolution to its neighbours, where the tensors between them would not fit the cache.

#include "cpu/convolution/separable_convolution.h"
#include "cpu/costs.h"
#include "cpu/lowering/lowering.h"
#include "graph/rewrite.h"
#include "ops/apply.h"

namespace ebb {
namespace {

using Method = kernels::ConvolutionMethod;
using Stage = PackedConvolutionAttrs;

/// In floats: the smallest intermediate image that is worth keeping in cache.
constexpr int64_t kLargeImage = 1 << 17;

/// An image of unknown size is taken to be large.
bool is_large(const Tensor& x) {
  const Dim size = x.shape().without(0).numel();
  return x.rank() == 4 && (!size.is_static() || size.value() >= kLargeImage);
}

const PackedConvolutionAttrs& attrs_of(const Node& node) { return node.attrs.as<PackedConvolutionAttrs>(); }

bool uses(const Node& node, Method method) {
  return attrs_of(node).method == method && !attrs_of(node).convolution.transposed;
}

bool is_light(const Node& node) {
  return (uses(node, Method::kDirect) || uses(node, Method::kBFloat16)) &&
         node.inputs[1].numel() <= costs::kMostSeparableFilterFloats;
}

/// A fused call that is being put together.
struct Block {
  SeparableAttrs attrs;
  Tensors inputs = Tensors(SeparableAttrs::kInputs);

  const PackedConvolutionAttrs& take(const Node& stage, size_t position) {
    inputs[position] = stage.inputs[Stage::kFilter];
    inputs[position + 1] = stage.inputs[Stage::kBias];
    inputs[position + 2] = stage.inputs[Stage::kScale];
    return attrs_of(stage);
  }
  Tensors call() const { return {apply(kSeparableConvolution, inputs, attrs)}; }
};

Tensors fuse_expansion(const Node& depthwise) {
  const Node* expand = fusible(depthwise.inputs[0], kPackedConvolution);
  if (!expand || !is_light(*expand) || expand->inputs[Stage::kOther] || !is_large(depthwise.inputs[0]))
    return {};
  Block block;
  block.inputs[SeparableAttrs::kX] = expand->inputs[0];
  block.attrs.expand = block.take(*expand, SeparableAttrs::kExpand);
  block.attrs.depthwise = block.take(depthwise, SeparableAttrs::kDepthwise);
  return block.call();
}

Tensors fuse_projection(const Node& project) {
  const Tensor& x = project.inputs[0];
  const PackedConvolutionAttrs& attrs = attrs_of(project);
  if (x.rank() != 4 || attrs.convolution.window != Window::plain(2) || attrs.weight[2] * attrs.weight[3] != 1)
    return {};
  Block block;
  if (const Node* pair = fusible(x, kSeparableConvolution)) {
    block = {pair->attrs.as<SeparableAttrs>(), pair->inputs};
    if (block.attrs.project) return {};
  } else {
    const Node* depthwise = fusible(x, kPackedConvolution);
    if (!depthwise || !uses(*depthwise, Method::kDepthwise) || !is_large(x)) return {};
    block.inputs[SeparableAttrs::kX] = depthwise->inputs[0];
    block.attrs.depthwise = block.take(*depthwise, SeparableAttrs::kDepthwise);
  }
  block.attrs.project = block.take(project, SeparableAttrs::kProject);
  block.inputs[SeparableAttrs::kOther] = project.inputs[Stage::kOther];
  return block.call();
}

}  // namespace

void fuse_separable_convolutions(Graph& graph) {
  rewrite(graph, [](const Node& node) -> Tensors {
    if (!node.is(kPackedConvolution)) return {};
    if (uses(node, Method::kDepthwise)) return fuse_expansion(node);
    return is_light(node) ? fuse_projection(node) : Tensors();
  });
}

}  // namespace ebb
