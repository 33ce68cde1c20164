// Moves into a convolution what needs no work at run time: zero padding before it, and after it a batch
// norm or any other constant scale or shift of each channel.

#include "core/symbolic.h"
#include "ebb/ops/elementwise.h"
#include "graph/passes/factors.h"
#include "graph/passes/passes.h"
#include "graph/rewrite.h"
#include "ops/apply.h"
#include "ops/binary.h"
#include "ops/convolution.h"
#include "ops/normalization.h"
#include "ops/pad.h"

namespace ebb {
namespace {

bool absent_or_constant(const Tensor& x) { return !x || is_constant(x); }

/// The convolution that makes x, if its weights can be changed without anyone else noticing. Half types are
/// left alone, since scaled weights could overflow or lose their few bits.
const Node* foldable(const Tensor& x) {
  const Node* node = fusible(x, kConvolution);
  const bool suits = node && !is_half(x.dtype()) && is_constant(node->inputs[1]) &&
                     node->inputs[1].shape().is_static() && absent_or_constant(node->inputs[2]);
  return suits ? node : nullptr;
}

/// The constant as a vector, if it broadcasts to y's shape and varies only from channel to channel.
Tensor per_channel(const Tensor& constant, const Tensor& y) {
  if (!is_constant(constant) || !varies_only_by_channel(constant, y)) return {};
  return expand(flatten(constant), {y.extent(1)});
}

/// The convolution's result times `scale` plus `shift`, either of which may be undefined. None if the weights
/// cannot take that scale.
Tensors with_affine(const Node& convolution, const Tensor& scale, const Tensor& shift, WeightScaler& scaler) {
  const auto& attrs = convolution.attrs.as<ConvolutionAttrs>();
  Tensor weight = convolution.inputs[1];
  Tensor bias = convolution.inputs[2];
  if (scale) {
    const Shape shape = weight.shape();
    const Dim rows = shape[0] / attrs.groups;
    const Shape grouped{attrs.groups, rows, shape[1], spatial_sizes(weight).numel()};
    const Shape along_outputs =
        attrs.transposed ? Shape{attrs.groups, 1, shape[1], 1} : Shape{attrs.groups, rows, 1, 1};
    weight = scaler.scale(weight, scale, grouped, along_outputs);
    if (!weight) return {};
    if (bias) bias = bias * scale;
  }
  if (shift) bias = bias ? bias + shift : shift;
  return {apply(kConvolution, {convolution.inputs[0], weight, bias}, convolution.attrs)};
}

Tensors fold_batch_norm(const Node& node, WeightScaler& scaler) {
  const Tensors& in = node.inputs;
  const auto& attrs = node.attrs.as<BatchNormAttrs>();
  const Node* convolution = foldable(in[0]);
  if (!convolution || attrs.training) return {};
  for (size_t i = 1; i < in.size(); ++i) {
    if (in[i] && (!is_constant(in[i]) || type_of(in[i]) != Type{in[0].dtype(), {in[0].extent(1)}})) return {};
  }
  const Tensor deviation = sqrt(in[2] + attrs.eps);
  const Tensor scale = in[3] ? in[3] / deviation : reciprocal(deviation);
  return with_affine(*convolution, scale, in[4] ? in[4] - in[1] * scale : -(in[1] * scale), scaler);
}

Tensors fold_arithmetic(const Node& node, WeightScaler& scaler) {
  const bool commutes = node.is(kAdd) || node.is(kMul);
  for (size_t side = 0; side < (commutes ? 2 : 1); ++side) {
    const Node* convolution = foldable(node.inputs[side]);
    const Tensor constant = convolution ? per_channel(node.inputs[1 - side], node.inputs[side]) : Tensor();
    if (!constant) continue;
    if (node.is(kAdd) || node.is(kSub))
      return with_affine(*convolution, {}, commutes ? constant : -constant, scaler);
    return with_affine(*convolution, commutes ? constant : reciprocal(constant), {}, scaler);
  }
  return {};
}

Tensors fold_padding(const Node& node) {
  ConvolutionAttrs attrs = node.attrs.as<ConvolutionAttrs>();
  const Node* pad = produced_by(node.inputs[0], kPad);
  if (!pad || attrs.transposed) return {};
  const auto& amounts = pad->attrs.as<PadAttrs>();
  if (amounts.mode != PadMode::kConstant || scalar_value(pad->inputs[1]) != 0.0) return {};
  if (amounts.before.slice(0, 2) != Shape{0, 0} || amounts.after.slice(0, 2) != Shape{0, 0}) return {};
  for (int64_t axis = 0; axis < attrs.window.axes(); ++axis) {
    attrs.window.pads_before[axis] += amounts.before[axis + 2];
    attrs.window.pads_after[axis] += amounts.after[axis + 2];
  }
  return {apply(kConvolution, {pad->inputs[0], node.inputs[1], node.inputs[2]}, std::move(attrs))};
}

}  // namespace

void fold_into_convolutions(Graph& graph) {
  WeightScaler scaler;
  rewrite(graph, [&](const Node& node) -> Tensors {
    if (node.is(kConvolution)) return fold_padding(node);
    if (node.is(kBatchNorm)) return fold_batch_norm(node, scaler);
    if (node.is(kAdd) || node.is(kSub) || node.is(kMul) || node.is(kDiv))
      return fold_arithmetic(node, scaler);
    return {};
  });
}

}  // namespace ebb
