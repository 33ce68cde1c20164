// Convolutions keep images channels-last. These rules restate operators that would be slow in that order.

#include <unordered_set>

#include "cpu/convolution/byte_convolution.h"
#include "cpu/elementwise/chain.h"
#include "cpu/lowering/lowering.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/normalization.h"
#include "ebb/ops/view.h"
#include "graph/rewrite.h"
#include "ops/apply.h"
#include "ops/normalization/normalization.h"
#include "ops/products/integer_products.h"
#include "ops/spatial/convolution.h"

namespace ebb {
namespace {

/// Whether x is a convolution's result, after at most `steps` elementwise operators. A quantised one takes
/// three to become floats.
bool follows_convolution(const Tensor& x, int steps = 6) {
  const Node* node = producer(x);
  if (!node || node->constant) return false;
  if (node->is(kConvolution) || node->is(kIntegerConvolution)) return true;
  return steps > 0 && ChainBuilder::accepts(*node->op, node->attrs) &&
         std::ranges::any_of(node->inputs, [&](const Tensor& input) {
           return input && input.rank() == x.rank() && follows_convolution(input, steps - 1);
         });
}

/// A layer norm over all of each channel's pixels is an instance norm. As that, it needs no copy into rows
/// and back, and its last step joins the elementwise operators that follow.
Tensors as_instance_norm(const Node& norm) {
  const Tensor& x = norm.inputs[0];
  const auto& attrs = norm.attrs.as<NormAttrs>();
  if (norm.inputs[1] || norm.inputs[2] || attrs.axes != x.rank() - 2 || !x.extent(1).is_static() ||
      x.size(1) == 0 || !follows_convolution(x)) {
    return {};
  }
  return {group_norm(x, x.size(1), {}, {}, attrs.eps)};
}

/// A transposed convolution whose taps do not overlap turns each pixel into a patch. With few channels those
/// would not fill a vector, so a pointwise convolution makes the whole patch as channels.
Tensors as_pointwise(const Node& node) {
  constexpr int64_t kFewChannels = 8;
  const Tensor &x = node.inputs[0], &weight = node.inputs[1], &bias = node.inputs[2];
  const auto& attrs = node.attrs.as<ConvolutionAttrs>();
  const Window& window = attrs.window;
  if (!attrs.transposed || attrs.groups != 1 || window.axes() != 2 || window.is_padded() ||
      window.dilations != Ints{1, 1} || !is_constant(weight) || !weight.shape().is_static() ||
      spatial_sizes(weight).values() != window.strides || weight.size(1) >= kFewChannels ||
      (bias && bias.shape() != Shape{weight.size(1)})) {
    return {};
  }
  const int64_t channels = weight.size(1), down = weight.size(2), across = weight.size(3);
  const Tensor filter =
      reshape(permute(weight, {2, 3, 1, 0}), {down * across * channels, weight.size(0), 1, 1});
  const Tensor patches =
      convolution(x, filter, bias ? repeat(bias, {down * across}) : bias, Window::plain(2));
  const Tensor apart = reshape(patches, {x.extent(0), down, across, channels, x.extent(2), x.extent(3)});
  return {reshape(permute(apart, {0, 3, 4, 1, 5, 2}), node.outputs[0].shape())};
}

/// Along one axis, the phases of a transposed convolution read the same windows. As the channels of one
/// ordinary convolution they share that reading, and can take Winograd's method.
Tensors with_phases_as_channels(const Node& node) {
  constexpr int64_t kMostWeights = 1 << 19;  // That method stores five times as many.
  const Tensor &x = node.inputs[0], &weight = node.inputs[1], &bias = node.inputs[2];
  const auto& attrs = node.attrs.as<ConvolutionAttrs>();
  const Window& window = attrs.window;
  const auto crops = [](const Shape& pads) { return pads.is_static() && pads[0].value() >= 0; };
  if (!attrs.transposed || attrs.groups != 1 || window.dilations != Ints{1} || !window.is_strided() ||
      !crops(window.pads_before) || !crops(window.pads_after) || !is_constant(weight) ||
      !weight.shape().is_static() || weight.numel() == 0 || weight.numel() > kMostWeights ||
      weight.size(2) % window.strides[0] != 0 || (bias && bias.shape() != Shape{weight.size(1)})) {
    return {};
  }
  const int64_t inputs = weight.size(0), outputs = weight.size(1);
  const int64_t phases = window.strides[0], taps = weight.size(2) / phases;
  const Tensor mirrored = flip(reshape(weight, {inputs, outputs, taps, phases}), {2});
  const Tensor filter = reshape(permute(mirrored, {3, 1, 0, 2}), {phases * outputs, inputs, taps});
  const Tensor wide =
      convolution(x, filter, bias ? repeat(bias, {phases}) : bias, {{1}, {1}, {taps - 1}, {taps - 1}});
  const Tensor whole = reshape(transpose(wide, 1, 2), {x.extent(0), wide.extent(2) * phases, outputs});
  return {transpose(narrow(whole, 1, window.pads_before[0], node.outputs[0].extent(2)), 1, 2)};
}

/// Quantises an image for a convolution in the order in which both of them have it.
Tensors quantize_channels_last(const Node& node) {
  Tensors results = apply_all(kQuantizeDynamically, {movedim(node.inputs[0], {1}, {-1})});
  results[0] = movedim(results[0], {-1}, {1});
  return results;
}

}  // namespace

void suit_channels_last(Graph& graph) {
  std::unordered_set<const Node*> before_convolution;
  for (const auto& node : graph.nodes) {
    if (node->is(kIntegerConvolution)) before_convolution.insert(producer(node->inputs[0]));
  }
  rewrite(graph, [&](const Node& node) {
    if (node.is(kQuantizeDynamically) && before_convolution.contains(&node))
      return quantize_channels_last(node);
    return node.is(kLayerNorm)     ? as_instance_norm(node)
           : node.is(kConvolution) ? as_pointwise(node)
                                   : Tensors();
  });
  // Afterwards, since its views would hide a convolution from the norms that follow it.
  rewrite(graph,
          [](const Node& node) { return node.is(kConvolution) ? with_phases_as_channels(node) : Tensors(); });
}

}  // namespace ebb
