#include "cpu/adapters/transposed_blocks.h"

#include "cpu/adapters/strip_product.h"
#include "cpu/denormals.h"
#include "cpu/products/blocks/panels.h"
#include "ops/products/products.h"
#include "ops/rules.h"

namespace ebb {
namespace {

/// The stored rows are the steps of each sum, so a strip is whole blocks of them.
StripProduct block_strips(const Call& call) {
  const int64_t length = call.attrs.as<PackedBlocksAttrs>().blocks.type.length();
  return {call, std::max(length, kernels::kMaxPanelWidth), kernels::block_panel_width()};
}

void transposed_product_kernel(const Call& call) {
  const BlockType type = call.attrs.as<PackedBlocksAttrs>().blocks.type;
  const int64_t stored_rows = kernels::block_panel_width(), row_bytes = type.row_bytes(call.out[0].size(-1));
  const std::byte* const packed = call.in[1].bytes();
  block_strips(call).run(call.in[2], [&](kernels::Interval steps, kernels::Interval columns, float* buffer) {
    const std::byte* const panel =
        packed + steps.begin * row_bytes + type.row_bytes(columns.begin) * stored_rows;
    kernels::dequantize_panel(type, columns.size(), panel, buffer);
    return kernels::Matrix{buffer, 1, stored_rows};
  });
}

Types transposed_product_shape(Operands in, const Attributes& attrs) {
  const auto& [blocks, rows] = attrs.as<PackedBlocksAttrs>();
  const Tensor& g = in[0];
  require(may_equal(g.extent(-1), rows), "cannot multiply {} by {} rows of weights", g.shape(), rows);
  const Shape result = g.shape().with(g.rank() - 1, blocks.depth);
  if (in[2]) require(may_equal(in[2].shape(), result), "cannot add {} to {}", in[2].shape(), result);
  return Type{DType::kFloat32, result};
}

}  // namespace

constexpr Operator kTransposedBlockProduct{
    .name = "transposed_block_product",
    .dtypes = only(DType::kFloat32),
    .shape = transposed_product_shape,
    .cost = product_cost,
    .kernel = {.run = flushing<transposed_product_kernel>,
               .scratch = [](const Call& call) { return block_strips(call).scratch_bytes(); },
               .row_major = kAllPositions,
               .overwrites = positions(2)}};

}  // namespace ebb
