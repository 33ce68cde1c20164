#include "cuda/lowering/lowering.h"

#include "cuda/convolution/convolution_op.h"
#include "cuda/kernels.h"
#include "cuda/normalization/norm_op.h"
#include "ebb/ops/elementwise.h"
#include "graph/rewrite.h"
#include "ops/apply.h"
#include "ops/elementwise/binary.h"
#include "ops/movement/copy.h"
#include "ops/movement/view.h"

namespace ebb::cuda {
namespace {

/// `contiguous` would do nothing here, since a tensor in a graph has no layout yet.
Tensor in_channels_last(const Tensor& x) {
  const Tensor moved = apply(kCopy, {movedim(x, {1}, {-1})}, CopyAttrs{x.dtype(), /*row_major=*/true});
  return movedim(moved, {-1}, {1});
}

Tensors prepare_convolution(const Node& node, Precision precision) {
  const Tensor &x = node.inputs[0], &weight = node.inputs[1], &bias = node.inputs[2];
  const Tensor& result = node.outputs[0];
  // The operator itself checks a bias whose size is known only at run time.
  if (x.dtype() != DType::kFloat32 || (bias && bias.shape() != Shape{result.extent(1)})) return {};
  const Tensor y = apply(precision == Precision::kFloat32 ? kConvolution : kRoundedConvolution,
                         {x, is_constant(weight) ? in_channels_last(weight) : weight, Tensor()}, node.attrs);
  return {bias ? y + reshape(bias, bias.shape().followed_by(Shape(static_cast<size_t>(x.rank() - 2), 1)))
               : y};
}

Tensors fuse_residual(const Node& norm) {
  const Node* sum = fusible(norm.inputs[0], kAdd);
  if (!sum || norm.inputs[0].dtype() != DType::kFloat32) return {};
  // Sizes that are equal as symbols are equal in a run, so nothing broadcasts.
  if (sum->inputs[0].shape() != sum->inputs[1].shape()) return {};
  return {apply(norm.is(kLayerNorm) ? kResidualLayerNorm : kResidualRmsNorm,
                {sum->inputs[0], norm.inputs[1], norm.inputs[2], sum->inputs[1]}, norm.attrs)};
}

}  // namespace

void prepare_convolutions(Graph& graph, Precision precision) {
  rewrite(graph, [&](const Node& node) {
    return node.is(kConvolution) ? prepare_convolution(node, precision) : Tensors();
  });
}

void fuse_residual_norms(Graph& graph) {
  rewrite(graph, [](const Node& node) {
    return node.is(kLayerNorm) || node.is(kRmsNorm) ? fuse_residual(node) : Tensors();
  });
}

void lower(Graph& graph, Precision precision) {
  fuse_convolution_padding(graph);
  prepare_convolutions(graph, precision);
  fuse_biases(graph, precision);
  merge_projections(graph);
  merge_common_code(graph);  // Layers that share weights share their copies too.
  fuse_residual_norms(graph);
  fuse_elementwise_chains(graph);
}

void lower_step(Graph& graph) {
  fuse_residual_norms(graph);
  fuse_elementwise_chains(graph);
}

}  // namespace ebb::cuda
