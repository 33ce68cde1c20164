#include "formats/onnx_export/embedding.h"

#include "ebb/ops/elementwise.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/reduction.h"
#include "graph/rewrite.h"
#include "ops/copy.h"
#include "ops/creation.h"
#include "ops/embedding.h"
#include "ops/segments.h"
#include "ops/view.h"

namespace ebb::onnx_export {
namespace {

// The bytes stay bytes. Their scales and biases become a table of their own, since ONNX cannot reinterpret.
Tensor look_up_bytes(const Tensor& table, const Tensor& ids) {
  require(table.has_data(), "export: an 8-bit table must be a weight");
  const int64_t rows = table.size(0);
  const int64_t width = table_type(table).shape[1].value();
  const int64_t range_bytes = table.size(1) - width;
  const Tensor ranges = Tensor::allocate(DType::kFloat32, {rows, 2});
  copy_elements(make_view(table, {rows, range_bytes}, sliced_layout(table, {1, width, range_bytes})),
                Tensor::borrow(ranges.bytes(), DType::kUInt8, {rows, range_bytes}));
  const Tensor range = index_select(ranges, 0, ids);
  const Tensor steps = to(narrow(index_select(table, 0, ids), -1, 0, width), DType::kFloat32);
  return steps * narrow(range, -1, 0, 1) + narrow(range, -1, 1, 1);
}

Tensor bounds(const Tensor& given, const BoundsAttrs& attrs) {
  const Tensor x = to(given, DType::kInt64);
  if (attrs.form == BoundsAttrs::kLengths) return cat({zeros({1}, DType::kInt64), cumsum(x, 0)});
  return attrs.form == BoundsAttrs::kOffsets ? cat({x, full({1}, attrs.total)}) : x;
}

// A position's run is the number of runs that end at or before it. Bounds that do not end with the list
// give an index that is out of range, here or where the result is used.
Tensor segment_ids(const Tensor& bounds, const Dim& total) {
  const Tensor ends = slice(bounds, 0, 1, {});
  const Tensor marks = index_add(zeros({total + 1}, DType::kInt64), 0, ends, ones_like(ends));
  return narrow(cumsum(marks, 0), 0, 0, total);
}

}  // namespace

void spell_out_embeddings(Graph& graph) {
  rewrite(graph, [](const Node& node) -> Tensors {
    if (!node.is(kEmbeddingBag)) return {};
    return {pool_by_parts(node.inputs, node.attrs.as<EmbeddingAttrs>())};
  });
  rewrite(graph, [](const Node& node) -> Tensors {
    const Tensors& in = node.inputs;
    if (node.is(kBounds)) return {bounds(in[0], node.attrs.as<BoundsAttrs>())};
    if (node.is(kSegmentIds)) return {segment_ids(in[0], node.outputs[0].extent(0))};
    if (!node.is(kEmbedding)) return {};
    return {in[0].dtype() == DType::kUInt8 ? look_up_bytes(in[0], in[1]) : index_select(in[0], 0, in[1])};
  });
}

}  // namespace ebb::onnx_export
