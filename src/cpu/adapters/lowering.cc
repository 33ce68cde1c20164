#include "cpu/adapters/lowering.h"

#include "cpu/adapters/coded_matrix.h"
#include "cpu/adapters/packed_attention.h"
#include "cpu/adapters/transposed_blocks.h"
#include "cpu/lowering/lowering.h"
#include "cpu/products/blocks/panels.h"
#include "cpu/products/fused_linear.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/view.h"
#include "graph/rewrite.h"
#include "ops/apply.h"
#include "ops/elementwise/binary.h"
#include "ops/indexing/indexing.h"
#include "ops/movement/copy.h"
#include "ops/movement/view.h"
#include "ops/products/attention.h"
#include "ops/rules.h"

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

/// x times the transpose of the weights, which are packed. Its attributes are PackedBlocksAttrs.
Tensors packed_block_product(Operands in, const Attributes& attrs) {
  const auto& [blocks, rows] = attrs.as<PackedBlocksAttrs>();
  return {FusedLinear{
      .x = in[0],
      .matrix = in[1],
      .attrs = {
          .depth = blocks.depth, .columns = rows, .packing = packing_of(blocks), .blocks = blocks.type}}()};
}

/// The same with a gradient, for eager calls.
constexpr Operator kPackedBlockProduct{
    .name = "packed_block_product",
    .shape = [](Operands in, const Attributes& attrs) -> Types {
      return Type{in[0].dtype(), in[0].shape().with(in[0].rank() - 1, attrs.as<PackedBlocksAttrs>().rows)};
    },
    .cost = product_cost,
    .decompose = packed_block_product,
    .gradient = [](const Backward& backward) -> Tensors {
      return {apply(kTransposedBlockProduct, {backward.grads[0], backward.in[1], Tensor()}, backward.attrs),
              {}};
    },
    .saves_inputs = positions(1)};

struct CodedView {
  Tensors operands;
  CodedAttrs attrs;
};

/// Sees through transpositions, slices and casts.
std::optional<CodedView> coded_view_of(const Tensor& matrix) {
  const Node* const node = producer(matrix);
  if (!node || !node->constant || matrix.rank() != 2 || !is_floating(matrix.dtype())) return {};
  if (node->is(kDecodeRows) && !node->inputs[4])
    return CodedView{{node->inputs.begin(), node->inputs.begin() + 4}, node->attrs.as<CodedAttrs>()};
  if (!node->is(kPermute) && !node->is(kSlice) && !node->is(kCopy)) return {};
  std::optional<CodedView> view = coded_view_of(node->inputs[0]);
  if (view && node->is(kPermute) && node->attrs.as<PermuteAttrs>().order[0] == 1)
    view->attrs = view->attrs.transposed();
  if (view && node->is(kSlice)) {
    const auto& [axis, start, length, step] = node->attrs.as<SliceAttrs>();
    if (step != 1) return {};
    view->attrs = view->attrs.sliced(axis, start.value(), length.value());
  }
  return view;
}

Tensors lower_coded_matrix(const Node& node) {
  const bool is_lookup = node.is(kIndexSelect);
  if (node.constant || !(is_lookup || node.is(kMatmul) || node.is(kLinear))) return {};
  std::optional<CodedView> view = coded_view_of(node.inputs[is_lookup ? 0 : 1]);
  if (!view || (is_lookup && axis_of(node.attrs) != 0)) return {};
  Tensors& in = view->operands;
  if (is_lookup) {
    in.push_back(to(node.inputs[1], DType::kInt64));
    return {to(apply(kDecodeRows, in, view->attrs), node.outputs[0].dtype())};
  }
  if (node.inputs[0].dtype() != DType::kFloat32) return {};
  in.insert(in.begin(), node.inputs[0]);
  const Tensor y = apply(kCodedProduct, in, node.is(kLinear) ? view->attrs.transposed() : view->attrs);
  return {node.is(kLinear) && node.inputs[2] ? y + node.inputs[2] : y};
}

Tensors lower_blocks(const Node& node) {
  if (node.constant || !(node.is(kBlockLinear) || node.is(kBlockLookup))) return {};
  const Tensors& in = node.inputs;
  const Tensor& stored = in[node.is(kBlockLinear) ? 1 : 0];
  PackedBlocksAttrs attrs{node.attrs.as<BlockAttrs>(), stored.size(0)};
  attrs.blocks.rounds_input = false;
  const Tensor packed = packed_once(stored, attrs.blocks);
  return {node.is(kBlockLinear) ? apply(kPackedBlockProduct, {in[0], packed}, attrs)
                                : apply(kPackedBlockLookup, {packed, in[1]}, attrs)};
}

Tensors lower_frozen_product(const Node& node) {
  if (node.constant) return {};
  const Tensors& in = node.inputs;
  if (node.is(kPackedBlockProduct)) return packed_block_product(in, node.attrs);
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
  rewrite(graph, &lower_coded_matrix);
  rewrite(graph, &lower_blocks);
  rewrite(graph, &lower_frozen_product);
  simplify_views(graph);
  merge_common_code(graph);
  rewrite(graph, &fuse_addend);
  fuse_elementwise_chains(graph);
  simplify_views(graph);
}

void lower_for_eager_gradients(Graph& graph) {
  rewrite(graph, &lower_coded_matrix);
  rewrite(graph, &lower_blocks);
  merge_common_code(graph);
  rewrite(graph, [](const Node& node) {
    const bool needs_parts = !node.constant && !node.op->gradient && node.op->decompose;
    return needs_parts ? node.op->decompose(node.inputs, node.attrs) : Tensors();
  });
  // Loading plans the constants, and eager calls decompose the rest as they go.
  rewrite(graph, [](const Node& node) {
    const Decomposition decompose = node.constant ? cpu_backend().decomposition_for(*node.op) : nullptr;
    return decompose ? decompose(node.inputs, node.attrs) : Tensors();
  });
}

bool is_costly(const Node& node) {
  constexpr int64_t kShallow = 32;
  if (node.is(kFusedLinear)) return node.attrs.as<FusedLinearAttrs>().depth > kShallow;
  return node.is(kPackedAttention) || node.is(kAttention) || node.is(kTransposedBlockProduct) ||
         node.is(kCodedProduct);
}

}  // namespace ebb
