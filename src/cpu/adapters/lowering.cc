#include "cpu/adapters/lowering.h"

#include "cpu/adapters/packed_attention.h"
#include "cpu/adapters/transposed_blocks.h"
#include "cpu/lowering/lowering.h"
#include "cpu/products/blocks/panels.h"
#include "cpu/products/fused_linear.h"
#include "ebb/ops/view.h"
#include "graph/rewrite.h"
#include "ops/apply.h"
#include "ops/elementwise/binary.h"
#include "ops/movement/view.h"
#include "ops/products/attention.h"

namespace ebb {
namespace {

/// Equal calls are merged afterwards. Whole panels of a matrix are a view of the packed whole.
Tensor packed_once(const Tensor& stored, const BlockAttrs& attrs) {
  const int64_t width = kernels::block_panel_width();
  if (const Node* cut = produced_by(stored, kSlice)) {
    const auto& [axis, start, length, step] = cut->attrs.as<SliceAttrs>();
    if (axis == 0 && step == 1 && start.value() % width == 0)
      return narrow(packed_once(cut->inputs[0], attrs), 0, start, round_up(length.value(), width));
  }
  return apply(kPackBlocks, {stored}, BlockAttrs{attrs.type, attrs.depth});
}

/// A float32 matrix is read where it lies, in either direction.
Tensors unpacked_product(const Tensor& x, const Tensor& matrix, const Tensor& bias = {}) {
  return {FusedLinear{.x = x, .matrix = matrix, .bias = bias, .attrs = {matrix.size(0), matrix.size(1)}}()};
}

Tensors lower_frozen_product(const Node& node) {
  if (node.constant) return {};
  const Tensors& in = node.inputs;
  if (node.is(kBlockLinear)) {
    const auto& attrs = node.attrs.as<BlockAttrs>();
    return {FusedLinear{.x = in[0],
                        .matrix = packed_once(in[1], attrs),
                        .attrs = {.depth = attrs.depth,
                                  .columns = in[1].size(0),
                                  .packing = packing_of(attrs),
                                  .blocks = attrs.type}}()};
  }
  if (node.is(kBlockLookup)) {
    const auto& attrs = node.attrs.as<BlockAttrs>();
    return {apply(kPackedBlockLookup, {packed_once(in[0], attrs), in[1]},
                  PackedBlocksAttrs{attrs, in[0].size(0)})};
  }
  const bool is_product = node.is(kMatmul) || node.is(kLinear);
  if (!is_product || in[0].dtype() != DType::kFloat32 || in[1].rank() != 2 || !in[1].shape().is_static())
    return {};
  if (node.is(kLinear)) return unpacked_product(in[0], swapped(in[1]), in[2]);
  const Node* const dequantizing = produced_by(in[1], kDequantizeBlocks);
  if (!dequantizing) return unpacked_product(in[0], in[1]);
  const auto& attrs = dequantizing->attrs.as<BlockAttrs>();
  return {apply(kTransposedBlockProduct, {in[0], packed_once(dequantizing->inputs[0], attrs), Tensor()},
                PackedBlocksAttrs{attrs, in[1].size(0)})};
}

/// The position of the addend that y's producer could still take, or 0.
size_t free_addend(const Tensor& y) {
  const size_t position = fusible(y, kFusedLinear)              ? size_t{FusedLinear::kAddend}
                          : fusible(y, kTransposedBlockProduct) ? 2
                                                                : 0;
  return position > 0 && !producer(y)->inputs[position] ? position : 0;
}

/// If either term of a sum could take in the other, the costly one does, since its result is the one to keep.
Tensors fuse_addend(const Node& node) {
  if (!node.is(kAdd) || node.inputs[0].shape() != node.inputs[1].shape()) return {};
  const bool first_takes = free_addend(node.inputs[0]) > 0 &&
                           (free_addend(node.inputs[1]) == 0 || is_costly(*producer(node.inputs[0])));
  const Tensor& product = node.inputs[first_takes ? 0 : 1];
  const size_t position = free_addend(product);
  if (position == 0) return {};
  Tensors in = producer(product)->inputs;
  in[position] = node.inputs[first_takes ? 1 : 0];
  return apply_all(*producer(product)->op, in, producer(product)->attrs);
}

}  // namespace

void optimize_frozen_step(Graph& graph) {
  remove_dead_code(graph);
  simplify_views(graph);
  remove_identities(graph);
  decompose_for(graph, cpu_backend());
  rewrite(graph, &lower_frozen_product);
  simplify_views(graph);
  merge_common_code(graph);
  rewrite(graph, &fuse_addend);
  fuse_elementwise_chains(graph);
  simplify_views(graph);
}

bool is_costly(const Node& node) {
  constexpr int64_t kShallow = 32;
  if (node.is(kFusedLinear)) return node.attrs.as<FusedLinearAttrs>().depth > kShallow;
  return node.is(kPackedAttention) || node.is(kAttention) || node.is(kTransposedBlockProduct);
}

}  // namespace ebb
