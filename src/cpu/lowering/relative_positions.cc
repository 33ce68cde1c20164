// Attention with relative positions scores each query against an embedding of its distance from each key.
// Exporters write that as a product with all the embeddings, most of which is thrown away or known to be
// zero.

#include "cpu/attention/gathered_product_op.h"
#include "cpu/lowering/lowering.h"
#include "cpu/lowering/skews.h"
#include "ebb/error.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/elementwise.h"
#include "graph/rewrite.h"
#include "ops/apply.h"
#include "ops/indexing/indexing.h"
#include "ops/movement/pad.h"
#include "ops/products/products.h"

namespace ebb {
namespace {

/// Indices that are no distances, such as words, may span the whole table. So a large one is left alone.
constexpr int64_t kMostDistances = 1024;

/// x with its last two axes exchanged, by undoing a transposition where there is one.
Tensor rows_of(const Tensor& columns) {
  const Node* node = produced_by(columns, kPermute);
  if (!node) return swapped(columns);
  Ints order = node->attrs.as<PermuteAttrs>().order;
  std::swap(order.back(), order[order.size() - 2]);
  return std::ranges::is_sorted(order) ? node->inputs[0] : permute(node->inputs[0], order);
}

bool can_gather_from(const Node* product) {
  if (!product || product->constant) return false;
  const Tensor &queries = product->inputs[0], &result = product->outputs[0];
  return result.dtype() == DType::kFloat32 && result.rank() <= 4 && result.rank() == queries.rank() &&
         highest(queries.extent(-2)) > 1 && lowest(queries.extent(-1)) > 0 &&
         highest(queries.extent(-1)) <= kMostGatheredDepth;
}

/// The queries of a product, broadcast as it does.
Tensor all_queries(const Node& product) {
  const Tensor& queries = product.inputs[0];
  return expand(queries, product.outputs[0].shape().with(queries.rank() - 1, queries.extent(-1)));
}

// DeBERTa: the product with every distance, of which each key's is then picked.
Tensor gather_after_product(const Node& gather) {
  const Node* product = fusible(gather.inputs[0], kMatmul);
  const Shape& shape = gather.outputs[0].shape();
  const int64_t last = shape.rank() - 1;
  if (!can_gather_from(product) || gather.attrs.as<AxisAttrs>().axis != last ||
      lowest(gather.inputs[0].extent(last)) > kMostDistances ||
      shape.without(last) != gather.inputs[0].shape().without(last))
    return {};
  // All rows share a matrix of weights, so it is faster packed.
  if (product->inputs[1].rank() == 2 && is_constant(product->inputs[1])) return {};
  Tensor queries = all_queries(*product), table = rows_of(product->inputs[1]), index = gather.inputs[1];
  if (const Tensor shared = argument_of(index, kExpand);
      shared && shared.rank() > 0 && shared.extent(-1) == shape[last])
    index = shared;
  // Merging the batch with the heads would copy the table for each sequence.
  const Tensor by_head = argument_of(table, kReshape);
  if (by_head && by_head.rank() == 4 && table.rank() == 3 && queries.rank() == 3 &&
      table.extent(0) == queries.extent(0) && table.shape().without(0) == by_head.shape().slice(2, 4) &&
      (index.rank() < 3 || index.extent(0) == 1)) {
    queries = reshape(queries, by_head.shape().with(2, queries.extent(1)));
    table = by_head;
  }
  return reshape(apply(kGatheredProduct, {queries, table, index}, GatheredProductAttrs{false}), shape);
}

// Shaw's form: an embedding is looked up for each pair of a query and a key, and then multiplied.
Tensor product_after_lookup(const Node& product) {
  const Node* turn = produced_by(product.inputs[1], kPermute);
  const Node* lookup = turn ? produced_by(turn->inputs[0], kIndexSelect) : nullptr;
  if (!lookup || !can_gather_from(&product) || turn->attrs.as<PermuteAttrs>().order != Ints{0, 2, 1})
    return {};
  const Tensor &queries = product.inputs[0], &table = lookup->inputs[0], &index = lookup->inputs[1];
  // For few keys, a lookup that loading makes is small enough to stay in the cache.
  constexpr int64_t kLeastConstantKeys = 64;
  if (lookup->constant && highest(product.outputs[0].extent(-1)) < kLeastConstantKeys) return {};
  if (table.rank() != 2 || lookup->attrs.as<AxisAttrs>().axis != 0 ||
      highest(table.extent(0)) > kMostDistances || queries.rank() != 3 ||
      queries.extent(0) != index.extent(0))
    return {};
  return transpose(
      apply(kGatheredProduct, {transpose(queries, 0, 1), table, index}, GatheredProductAttrs{false}), 0, 1);
}

/// If `table` is a few embeddings, with zeros on both sides so that it has a row for each distance among
/// `length` positions, those few.
Tensor window_of(Tensor table, const Dim& length, const UnlessEmpty& sizes) {
  if (!sizes.equal(table.extent(-2), 2 * length - 1)) return {};
  Dim cut = 0;
  while (const Node* node = producer(table)) {
    const Tensor& inner = node->inputs.empty() ? table : node->inputs[0];
    if (node->is(kSlice)) {
      const auto& slice = node->attrs.as<SliceAttrs>();
      if (slice.axis != table.rank() - 2 || slice.step != 1) return {};
      cut += slice.start;
    } else if (!node->is(kReshape) || inner.rank() + 1 != table.rank() ||
               inner.shape().inserting(0, 1) != table.shape()) {
      break;
    }
    table = inner;
  }
  const Node* pad = produced_by(table, kPad);
  if (!pad || pad->attrs.as<PadAttrs>().mode != PadMode::kConstant || scalar_value(pad->inputs[1]) != 0)
    return {};
  const Tensor& window = pad->inputs[0];
  const int64_t axis = window.rank() - 2;
  if (axis < 0 || window.shape().without(axis) != table.shape().without(axis) || window.extent(axis) % 2 != 1)
    return {};
  // The middle row must be the distance of zero. A short sequence cuts the window, and a long one pads it.
  const Dim missing = length - 1 - window.extent(axis) / 2;
  const Dim first = pad->attrs.as<PadAttrs>().before[axis] - cut;
  return sizes.equal(first, missing) || sizes.equal(first, max_dim(missing, 0) - max_dim(-missing, 0))
             ? window
             : Tensor();
}

/// Pads the last two axes with zeros, and reads `count` columns from `first` on, in rows that move by
/// `slope`.
Tensor sheared(const Tensor& x, const Dim& before, const Dim& after, int64_t slope, const Dim& first,
               const Dim& count) {
  const int64_t last = x.rank() - 1;
  const Shape none(x.rank(), 0);
  const Tensor padded =
      pad_axes(x, none.with(last, before), none.with(last, after).with(last - 1, slope > 0 ? 1 : 0),
               PadMode::kConstant);
  const Dim stride = padded.extent(last) + slope;
  const Tensor flat = narrow(flatten(padded, -2), -1, 0, x.extent(-2) * stride);
  return narrow(reshape(flat, x.shape().with(last, stride)), -1, first, count);
}

// Transformer-XL, the Conformer and VITS: the product with every distance, skewed from distances to keys.
Tensor skew_after_product(const Tensor& scores) {
  const std::optional<Skew> skew = skew_behind(scores);
  const Node* product = skew && skew->slope == -1 ? fusible(skew->source, kMatmul) : nullptr;
  if (!can_gather_from(product)) return {};
  const UnlessEmpty& sizes = skew->sizes;
  const Dim &length = skew->source.extent(-2), &keys = scores.extent(-1);
  if (!sizes.at_most(length - 1, skew->start) || !sizes.at_most(skew->start + keys, skew->source.extent(-1)))
    return {};
  const Tensor queries = all_queries(*product), table = rows_of(product->inputs[1]);
  if (const Tensor window = window_of(table, length, sizes); window && sizes.equal(keys, length))
    return sheared(matmul(queries, swapped(window)), 0, length, -1, window.extent(-2) / 2, length);
  return apply(kGatheredProduct, {queries, table, arange(0, keys, 1, DType::kInt64) + skew->start},
               GatheredProductAttrs{true});
}

// VITS also adds embeddings to the values: the weights are skewed from keys to distances, and then
// multiplied.
Tensor product_after_skew(const Node& product) {
  const std::optional<Skew> skew =
      has_one_use(product.inputs[0]) ? skew_behind(product.inputs[0]) : std::nullopt;
  if (!skew || skew->slope != 1) return {};
  const UnlessEmpty& sizes = skew->sizes;
  const Dim& length = skew->source.extent(-2);
  const Tensor window = window_of(product.inputs[1], length, sizes);
  if (!window || !sizes.equal(skew->source.extent(-1), length) || !sizes.equal(skew->start, 1 - length) ||
      !sizes.at_most(length - 1, skew->zeros) || !sizes.equal(product.inputs[0].extent(-1), 2 * length - 1) ||
      product.inputs[1].rank() > skew->source.rank())
    return {};
  const Dim reach = window.extent(-2) / 2;
  return matmul(sheared(skew->source, reach, reach, 1, 0, window.extent(-2)), window);
}

Tensor replacement_for(const Node& node) {
  if (node.constant) return {};
  if (node.is(kGather)) return gather_after_product(node);
  if (node.is(kSlice)) return skew_after_product(node.outputs[0]);
  if (!node.is(kMatmul)) return {};
  const Tensor scores = product_after_lookup(node);
  return scores ? scores : product_after_skew(node);
}

}  // namespace

void fuse_relative_positions(Graph& graph) {
  rewrite(graph, [](const Node& node) {
    try {
      const Tensor result = replacement_for(node);
      return result ? Tensors{result} : Tensors();
    } catch (const Error&) {
      return Tensors();  // A size divides by zero or overflows, which is for a run to report.
    }
  });
}

}  // namespace ebb
