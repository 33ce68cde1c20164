#include "formats/onnx/import/operators/common.h"
#include "formats/onnx/import/operators/microsoft/channel_block.h"
#include "formats/onnx/import/operators/microsoft/variants.h"
#include "ops/spatial/resize.h"

// The domain com.microsoft.nchwc, in which ONNX Runtime saves the convolutions of a fully optimised model.
//
// Its images claim the shape [batch, channels, height, width], but their elements are in the order of
// [batch, channels / block, height, width, block], with the channels padded to whole blocks. Filters are
// shuffled likewise. Each converter undoes that and does it again, and between two of them the passes cancel
// the two.
namespace ebb::onnx {
namespace {

/// Converts between the two orders, for the width of a node's blocks.
struct ChannelBlocks {
  explicit ChannelBlocks(const Context& node) : width(node.positive(kChannelBlock)) {}

  Dim count(const Dim& channels) const {
    require(may_equal(channels % width, 0), "{} channels are not whole blocks of {}", channels, width);
    return channels / width;
  }
  Tensor blocked(const Tensor& x) const {
    return reshape(movedim(unflatten(x, 1, {count(x.extent(1)), width}), {2}, {4}), x.shape());
  }
  Tensor unblocked(const Tensor& x) const {
    const Shape stored = x.shape().with(1, count(x.extent(1))).followed_by({width});
    return reshape(movedim(reshape(x, stored), {4}, {2}), x.shape());
  }

  int64_t width;
};

Items import_reorder_input(const Context& node) {
  const ChannelBlocks blocks(node);
  const Tensor x = node.flag("channels_last") ? channels_first(node.input(0, 4)) : node.input(0, 4);
  const Dim missing = -x.extent(1) % blocks.width;
  return blocks.blocked(missing == 0 ? x : pad(x, {0, 0, 0, 0, 0, missing}));
}

Items import_reorder_output(const Context& node) {
  const ChannelBlocks blocks(node);
  const Tensor& x = node.input(0, 4);
  const int64_t channels = node.positive("channels");
  require(may_equal(blocks.count(x.extent(1)), ceil_div(Dim(channels), Dim(blocks.width))),
          "{} channels are padded to {}, which does not suit blocks of {}", channels, x.extent(1),
          blocks.width);
  const Tensor y = narrow(blocks.unblocked(x), 1, 0, channels);
  return node.flag("channels_last") ? channels_last(y) : y;
}

/// A filter's outputs are in blocks, and so are its inputs unless a group has less than a block of them. An
/// image of so few channels is not in blocks either.
Items import_blocked_conv(const Context& node) {
  const ChannelBlocks blocks(node);
  const Tensor& x = node.input(0, 4);
  const Tensor& stored = node.input(1, 4);
  const bool has_few_inputs = known(stored.extent(1)) < blocks.width;
  const Shape order{blocks.count(stored.extent(0)),
                    has_few_inputs ? stored.extent(1) : blocks.count(stored.extent(1)),
                    stored.extent(2),
                    stored.extent(3),
                    has_few_inputs ? 1 : blocks.width,
                    blocks.width};
  const Tensor filter = reshape(permute(reshape(stored, order), {0, 5, 1, 4, 2, 3}), stored.shape());
  const bool is_plain = has_few_inputs && node.positive("group", 1) == 1;
  const Tensor image = is_plain ? x : blocks.unblocked(x);
  const Tensor sum = node.has_input(3) ? blocks.unblocked(node.input(3, 4)) : Tensor();
  return blocks.blocked(convert_as("com.microsoft.FusedConv", node, {image, filter, node.input(2), sum}));
}

/// The pools have the names of ONNX's own.
Items import_blocked_pool(const Context& node) {
  const ChannelBlocks blocks(node);
  return blocks.blocked(convert_as(node.proto().op_type, node, blocks.unblocked(node.input(0, 4))));
}

Items import_blocked_upsample(const Context& node) {
  ResizeOptions options{.coordinates = ResizeOptions::kAsymmetric, .rounding = ResizeOptions::kFloor};
  if (node.choice("mode", {"nearest", "linear"}) == 1) {
    constexpr ResizeOptions::Coordinates kCoordinates[] = {
        ResizeOptions::kAsymmetric, ResizeOptions::kAlignCorners, ResizeOptions::kHalfPixel};
    options.mode = ResizeOptions::kLinear;
    options.coordinates = kCoordinates[node.choice("coordinate_transformation_mode",
                                                   {"asymmetric", "align_corners", "half_pixel"})];
  }
  const Tensor scales = to(tensor_of(node.ints("scales")), DType::kFloat32);
  const ChannelBlocks blocks(node);
  return blocks.blocked(resize_by_scales(blocks.unblocked(node.input(0, 4)), {}, scales, {}, options));
}

constexpr Converter kBlockedLayoutConverters[] = {
    {"com.microsoft.nchwc.AveragePool", 1, import_blocked_pool, 1,
     "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"com.microsoft.nchwc.Conv",
     1,
     import_blocked_conv,
     {2, 4},
     kFusedConvAttributes,
     0,
     "Some files need `EBB_NCHWC_BLOCK`."},
    {"com.microsoft.nchwc.GlobalAveragePool", 1, import_blocked_pool},
    {"com.microsoft.nchwc.GlobalMaxPool", 1, import_blocked_pool},
    {"com.microsoft.nchwc.MaxPool", 1, import_blocked_pool, 1,
     "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"com.microsoft.nchwc.ReorderInput", 1, import_reorder_input, 1, "channels_last"},
    {"com.microsoft.nchwc.ReorderOutput", 1, import_reorder_output, 1, "channels channels_last"},
    {"com.microsoft.nchwc.Upsample", 1, import_blocked_upsample, 1,
     "coordinate_transformation_mode mode scales"},
};

}  // namespace

Converters blocked_layout_converters() { return kBlockedLayoutConverters; }

}  // namespace ebb::onnx
