// Chooses a method for each convolution with constant weights, or in a training step, and has the weights
// packed for it.

#include <algorithm>
#include <utility>

#include "cpu/convolution/convolution_methods.h"
#include "cpu/convolution/packed_convolution.h"
#include "cpu/lowering/factors.h"
#include "cpu/lowering/lowering.h"
#include "cpu/products/gemm.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/view.h"
#include "graph/rewrite.h"
#include "ops/apply.h"
#include "ops/elementwise/unary.h"

namespace ebb {
namespace {

using Method = kernels::ConvolutionMethod;

// The choice changes rounding, so it rests on fixed estimates and never on a timing. Times are in
// multiply-adds.

/// The time to fetch a weight from memory, which overlaps with arithmetic.
constexpr double kFetch = 14;
/// The time to transform one point of one channel, on the way in or out.
constexpr double kTransform = 6;
/// The penalty for each stored weight: a method that enlarges the filter must save this much for each one it
/// adds.
constexpr double kGrowth = 4;
/// With fewer channels, vectors are not filled and the transforms dominate.
constexpr int64_t kMinChannels = 16;
/// The taps that fill the widest vector.
constexpr int64_t kLongFilter = 16;
/// With fewer channels in a group, rounding the windows to bfloat16 takes longer than it saves.
constexpr int64_t kMinRoundedChannels = 32;
/// The time to round one element of a window.
constexpr double kRounding = 8;
/// The time to make one point of a filter, where weights change from run to run.
constexpr double kRepacking = 60;

/// The sizes of a result, with guesses for those that are symbolic. A batch counts as one, and the other axes
/// are taken to shrink as channels grow, as in most networks.
Ints likely_sizes(const Shape& y, int64_t channels) {
  Ints sizes;
  for (const Dim& size : y) sizes.push_back(size.is_static() ? size.value() : 0);
  const bool is_line = std::count_if(sizes.begin() + 2, sizes.end(), [](int64_t n) { return n != 1; }) == 1;
  std::replace(sizes.begin() + 1, sizes.end(), int64_t{0},
               std::max<int64_t>(8, (is_line ? 32768 : 4096) / channels));
  sizes[0] = std::max<int64_t>(sizes[0], 1);
  return sizes;
}

/// The estimated time of a convolution, for each pair of an input and an output channel.
double estimate(Method method, const kernels::Convolution& c) {
  kernels::Geometry grid = c.geometry;
  int64_t points_in_segment = grid.taps(), segments = 1;
  if (method == Method::kWinogradLine) {
    const kernels::LineCut cut(grid);
    grid = cut.grid();
    points_in_segment = kernels::LineCut::kPoints;
    segments = cut.segments();
  } else if (const int64_t tile = kernels::winograd_tile(method)) {
    grid = kernels::winograd_tiles(grid, tile);
    points_in_segment = kernels::winograd_points(tile);
  }
  const auto tiles = static_cast<double>(grid.outputs());
  const auto points = static_cast<double>(points_in_segment * segments);
  const auto inputs = static_cast<double>(c.inputs * segments), outputs = static_cast<double>(c.outputs);
  // The same whether or not this CPU has bfloat16 instructions, so that emulation shows the errors of one
  // that has.
  if (method == Method::kBFloat16)
    return points * ((std::max(tiles, kFetch) + kGrowth) / 2 + tiles * kRounding / outputs);
  const double transforms = method == Method::kDirect ? 0 : tiles * kTransform * (1 / inputs + 1 / outputs);
  return points * (std::max(tiles, kFetch) + transforms + kGrowth);
}

Method choose_method(const ConvolutionAttrs& attrs, const Ints& weight, const Shape& y,
                     const LoadOptions& options) {
  const int64_t members = weight[1];
  // A lone channel would fill one lane. In a long filter the direct method gives the lanes to the taps.
  if (weight[0] == 1 && members == 1 && !attrs.transposed && attrs.window.dilations.back() == 1 &&
      weight.back() >= kLongFilter)
    return Method::kDirect;
  if (kernels::suits_depthwise(members, weight[0] / attrs.groups) &&
      (members == 1 || (!attrs.transposed && attrs.groups > 1)))
    return Method::kDepthwise;
  const bool rounds = options.precision == Precision::kBFloat16 &&
                      std::min(members, weight[0] / attrs.groups) >= kMinRoundedChannels;
  const Method direct = rounds ? Method::kBFloat16 : Method::kDirect;
  const Window& window = attrs.window;
  if (!options.winograd || attrs.transposed || attrs.groups != 1 || window.is_strided() ||
      weight.size() > 4 || std::min(weight[0], weight[1]) < kMinChannels) {
    return direct;
  }
  const Ints likely = likely_sizes(y, std::max(weight[0], weight[1]));
  Ints x = likely;
  x[1] = weight[1];
  Window unpadded = Window::plain(window.axes());  // Pads may be symbolic.
  unpadded.dilations = window.dilations;
  const kernels::Convolution convolution = describe_convolution({unpadded}, x, weight, likely);
  const auto is_faster = [&](Method a, Method b) {
    return estimate(a, convolution) < estimate(b, convolution);
  };
  if (window.dilations == Ints{1, 1} && weight[2] == 3 && weight[3] == 3)
    return std::min({direct, Method::kWinograd2, Method::kWinograd4}, is_faster);
  return convolution.geometry.taps() == 1 ? direct : std::min(direct, Method::kWinogradLine, is_faster);
}

/// Whether a pointwise convolution gains by paired products. After a ReLU, skipping zeros gains more.
bool suits_pairs(const Tensor& x, const PackedConvolutionAttrs& attrs) {
  const ConvolutionAttrs& convolution = attrs.convolution;
  const int64_t outputs = attrs.weight[0], inputs = attrs.weight[1];
  const int64_t pixels = product(likely_sizes(x.shape(), std::max<int64_t>(inputs, 1)), 2, x.rank());
  return !convolution.transposed && convolution.groups == 1 &&
         convolution.window == Window::plain(convolution.window.axes()) &&
         std::all_of(attrs.weight.begin() + 2, attrs.weight.end(), [](int64_t taps) { return taps == 1; }) &&
         inputs * outputs > costs::kMostSeparableFilterFloats &&
         kernels::pairing_pays(pixels, inputs, outputs) && !produced_by(x, kRelu) && !produced_by(x, kClamp);
}

Tensors pack(const Node& node, const LoadOptions& options) {
  const Tensor& weight = node.inputs[1];
  const DType dtype = weight.dtype();
  if (dtype == DType::kFloat64 || !is_constant(weight) || !weight.shape().is_static()) return {};
  const Tensor& y = node.outputs[0];
  // The unpacked operator checks a bias whose size is known only at run time.
  if (node.inputs[2] && node.inputs[2].shape() != Shape{y.extent(1)}) return {};
  PackedConvolutionAttrs attrs{node.attrs.as<ConvolutionAttrs>(), weight.shape().values()};
  attrs.method = choose_method(attrs.convolution, attrs.weight, y.shape(), options);
  if (attrs.method == Method::kDirect && options.winograd && suits_pairs(node.inputs[0], attrs))
    attrs.method = Method::kPaired;
  const Tensor filter = apply(kPackFilter, {as_float(weight)}, attrs.filter());
  return {to(apply(kPackedConvolution,
                   {as_float(node.inputs[0]), filter, as_float(node.inputs[2]), Tensor(), Tensor()}, attrs),
             dtype)};
}

/// The best method for a 3 x 3 filter that is packed for this one batch.
Method choose_step_method(const Ints& weight, const Ints& y) {
  Ints x = y;
  x[1] = weight[1];
  const kernels::Convolution convolution = describe_convolution({Window::plain(2)}, x, weight, y);
  const auto time = [&](Method method) {
    const int64_t tile = kernels::winograd_tile(method);
    const int64_t points = tile ? kernels::winograd_matrices(tile) : convolution.geometry.taps();
    return estimate(method, convolution) + kRepacking * static_cast<double>(points);
  };
  return std::ranges::min({Method::kDirect, Method::kWinograd2, Method::kWinograd4}, {}, time);
}

Tensors transform_in_step(const Node& node) {
  const Tensor& bias = node.inputs[2];
  const Shape& y = node.outputs[0].shape();
  Tensor weight = node.inputs[1];
  ConvolutionAttrs convolution = node.attrs.as<ConvolutionAttrs>();
  Window& window = convolution.window;
  if (weight.dtype() != DType::kFloat32 || !weight.shape().is_static() || !y.is_static() ||
      convolution.groups != 1 || window.is_strided() || window.dilations != Ints{1, 1} ||
      weight.size(2) != 3 || weight.size(3) != 3 || std::min(weight.size(0), weight.size(1)) < kMinChannels ||
      (bias && bias.shape() != Shape{y[1]})) {
    return {};
  }
  // The gradient of the input is an ordinary convolution too, by the mirrored filter.
  const bool mirrors = std::exchange(convolution.transposed, false);
  Ints sizes = weight.shape().values();
  if (mirrors) std::swap(sizes[0], sizes[1]);
  for (Shape* pads : {&window.pads_before, &window.pads_after}) {
    if (mirrors) *pads = {2 - (*pads)[0], 2 - (*pads)[1]};
    if (!pads->is_static() || std::ranges::min(pads->values()) < 0) return {};
  }
  PackedConvolutionAttrs attrs{convolution, sizes};
  attrs.method = choose_step_method(sizes, y.values());
  if (attrs.method == Method::kDirect) return {};
  if (mirrors) weight = flip(transpose(weight, 0, 1), {2, 3});
  const Tensor filter = apply(kPackFilter, {weight}, attrs.filter());
  return {apply(kPackedConvolution, {node.inputs[0], filter, bias, Tensor(), Tensor()}, attrs)};
}

}  // namespace

void transform_step_convolutions(Graph& graph) {
  rewrite(graph,
          [](const Node& node) { return node.is(kConvolution) ? transform_in_step(node) : Tensors(); });
}

void pack_convolutions(Graph& graph, const LoadOptions& options) {
  rewrite(graph, [&](const Node& node) { return node.is(kConvolution) ? pack(node, options) : Tensors(); });
}

}  // namespace ebb
