#include "ops/indexing/embedding.h"

#include "ebb/ops/elementwise.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/reduction.h"
#include "ops/device.h"
#include "ops/indexing/indexing.h"
#include "ops/indexing/segments.h"
#include "ops/interceptor.h"
#include "ops/movement/copy.h"
#include "ops/movement/creation.h"
#include "ops/movement/view.h"
#include "ops/sparse.h"
#include "ops/transform.h"

namespace ebb {
namespace {

constexpr DTypes kTables = kFloating | only(DType::kUInt8);

Cost touched_rows(const Usage& usage) {
  const Tensor& table = usage.in[0];
  Cost cost = traffic(usage);
  cost.bytes_read +=
      usage.in[1].shape().numel() * table.extent(1) * item_size(table.dtype()) - bytes_of(table);
  return cost;
}

// The table's gradient. It can be sparse only if backward runs on real tensors and is not itself being
// recorded.
Tensor table_gradient(const Backward& backward, RowGradients part) {
  const auto& attrs = backward.attrs.as<EmbeddingAttrs>();
  const Type type = table_type(backward.in[0]);
  part.rows = flatten(backward.in[1]);
  part.skipped = attrs.padding;
  const auto is_real = [](const Tensor& x) { return !x || x.has_data(); };
  if (!attrs.sparse || modes().grad_enabled || modes().tracer || !is_real(part.rows) ||
      !is_real(part.values) || !is_real(part.sources) || !is_real(part.scales)) {
    return dense_sum(type, {part});
  }
  // The caller may reuse its memory at any time, so the ids are checked again, and everything is copied.
  const Tensor& ids = backward.in[1];
  const int64_t rows = type.shape[0].value();
  if (const Tensor is_stray = logical_or(lt(ids, 0), ge(ids, rows)); any(is_stray).item<bool>()) {
    attrs.refuse_id("backward", select(index(ids, {is_stray}), 0, 0).item<int64_t>(),
                    select(nonzero(is_stray), 0, 0).to_vector<int64_t>(), rows);
  }
  const auto own = [](const Tensor& x, DType dtype) {
    return x ? apply(kCopy, {x}, CopyAttrs{dtype, true}) : x;
  };
  return sparse_sum(type, {{own(part.rows, DType::kInt64), own(part.values, DType::kFloat32), part.sources,
                            own(part.scales, DType::kFloat32), part.skipped}});
}

Types embedding_shape(Operands in, const Attributes&) {
  require_index_dtype("embedding", in[1]);
  const Type table = table_type(in[0]);
  return Type{table.dtype, in[1].shape().followed_by({table.shape[1]})};
}

Tensors embedding_gradient(const Backward& backward) {
  const Tensor& grad = backward.grads[0];
  return {
      table_gradient(backward, {.values = reshape(grad, {backward.in[1].shape().numel(), grad.extent(-1)})}),
      {}};
}

Tensors embedding_batch(const Batch& batch) {
  return batch.is_batched[0] ? batch_one_by_one(batch) : Tensors{apply(batch.op, batch.in, batch.attrs)};
}

Dim bag_count(Operands in) { return in[2] ? in[2].extent(0) - 1 : in[1].extent(0); }

Tensor bag_of_each_id(Operands in) {
  const Shape& shape = in[1].shape();
  if (in[2]) return apply(kSegmentIds, {in[2]}, ShapeAttrs{shape});
  const OnDeviceOf beside(in[1]);
  return contiguous(flatten(expand(unsqueeze(arange(0, shape[0]), 1), shape)));
}

Types bag_shape(Operands in, const Attributes&) {
  require_index_dtype("embedding_bag", in[1]);
  if (in[3]) {
    require(may_equal(in[3].shape(), in[1].shape()),
            "embedding_bag: the weights {} must have the shape of the ids, {}", in[3].shape(), in[1].shape());
  }
  return Type{DType::kFloat32, {bag_count(in), table_type(in[0]).shape[1]}};
}

Cost bag_cost(const Usage& usage) {
  Cost cost = touched_rows(usage);
  cost.flops = usage.in[1].shape().numel() * usage.out[0].extent(1) * (usage.in[3] ? 2 : 1);
  return cost;
}

Tensors bag_gradient(const Backward& backward) {
  const auto& attrs = backward.attrs.as<EmbeddingAttrs>();
  const Tensor& ids = backward.in[1];
  const Tensor& weights = backward.in[3];
  const Tensor bags = bag_of_each_id(backward.in);
  Tensor grad = backward.grads[0];
  if (attrs.mean) {
    const Tensor counts =
        reduce_segments(to(ne(flatten(ids), attrs.padding), DType::kInt64), bags, grad.extent(0), false);
    grad = grad / unsqueeze(maximum(counts, 1), 1);
  }
  Tensors grads(4);
  if (backward.needs[0]) {
    grads[0] = table_gradient(
        backward, {.values = grad, .sources = bags, .scales = weights ? flatten(weights) : weights});
  }
  if (backward.needs[3]) {
    const Tensor rows = apply(kEmbedding, {backward.in[0], flatten(ids)}, backward.attrs);
    grads[3] =
        where(eq(ids, attrs.padding), 0, reshape(sum(rows * index_select(grad, 0, bags), {1}), ids.shape()));
  }
  return grads;
}

Types quantize_shape(Operands in, const Attributes&) {
  require(in[0].rank() == 2, "quantize_rows: the table {} must have two axes", in[0].shape());
  return Type{DType::kUInt8, {in[0].extent(0), in[0].extent(1) + kRangeBytes}};
}

// Batching rule for operators that treat each row of a matrix alone.
Tensors batch_rows(const Batch& batch) {
  const Tensor rows = apply(batch.op, {flatten(batch.in[0], 0, 1)}, batch.attrs);
  return {reshape(rows, batch.in[0].shape().with(2, rows.extent(1)))};
}

EmbeddingAttrs make_attrs(std::string_view op, const Tensor& weight, const EmbeddingOptions& options) {
  const Dim rows = table_type(weight).shape[0];
  EmbeddingAttrs attrs{options.name, -1, options.sparse};
  require(!options.sparse || weight.dtype() != DType::kFloat64,
          "{}: a float64 table cannot have a sparse gradient", op);
  require(is_floating(options.dtype.value_or(DType::kFloat32)), "{}: the result's dtype must be floating",
          op);
  if (const std::optional<int64_t> padding = options.padding_idx) {
    require(*padding >= -rows.value() && *padding < rows.value(),
            "{}: padding_idx {} is out of range for {} rows", op, *padding, rows);
    attrs.padding = *padding < 0 ? *padding + rows.value() : *padding;
  }
  return attrs;
}

// The bags' bounds, from their offsets or lengths. Undefined for a matrix of ids.
Tensor checked_bounds(const Tensor& ids, const Bags& bags, const EmbeddingAttrs& attrs) {
  const int given = (bags.offsets ? 1 : 0) + (bags.lengths ? 1 : 0);
  require((ids.rank() == 1 && given == 1) || (ids.rank() == 2 && given == 0),
          "embedding_bag: expected a list of ids with either offsets or lengths, or a matrix with neither, "
          "but the ids are {} and come with {}",
          ids.shape(),
          given == 0     ? "neither"
          : given == 2   ? "both"
          : bags.offsets ? "offsets"
                         : "lengths");
  if (given == 0) return {};
  const BoundsAttrs::Form offsets =
      bags.include_last_offset ? BoundsAttrs::kOffsetsAndEnd : BoundsAttrs::kOffsets;
  return apply(kBounds, {bags.lengths ? bags.lengths : bags.offsets},
               BoundsAttrs{bags.lengths ? BoundsAttrs::kLengths : offsets, ids.extent(0),
                           "embedding_bag: the ids for " + attrs.table()});
}

// The maximum of each bag. Of equal elements, which are common in low-precision tables, the first gets the
// whole gradient, as in PyTorch.
Tensor greatest_in_bags(const Tensor& rows, const Tensor& bags, const Dim& count, const Tensor& counted) {
  const auto reduce = [&](Combine combine, const Tensor& x, const Tensor& mask, const Scalar& neutral) {
    const Tensor start = uniform_value(x.shape().with(0, count), neutral, x.dtype());
    return apply_update(kIndexUpdate, start, bags, where(mask, x, neutral), {0, combine});
  };
  const Tensor mask = unsqueeze(counted, 1);
  const Tensor most = reduce(Combine::kMax, rows, mask, -kInfinity);
  if (!tape_of(physical(rows).impl())) {
    const Tensor counts = reduce_segments(to(counted, DType::kInt64), bags, count, false);
    return where(unsqueeze(gt(counts, 0), 1), most, 0);
  }
  const Tensor wins = logical_and(mask, logical_or(eq(rows, index_select(most, 0, bags)), isnan(rows)));
  const OnDeviceOf beside(rows);
  const Tensor places = expand(unsqueeze(arange(0, rows.extent(0)), 1), rows.shape());
  const Tensor first = reduce(Combine::kMin, places, wins, INT64_MAX);
  return reduce_segments(where(eq(places, index_select(first, 0, bags)), rows, 0), bags, count, false);
}

}  // namespace

constexpr Operator kEmbedding{.name = "embedding",
                              .dtypes = kTables,
                              .shape = embedding_shape,
                              .cost = touched_rows,
                              .gradient = embedding_gradient,
                              .saves_inputs = positions(1),
                              .batch = embedding_batch};
constexpr Operator kEmbeddingBag{
    .name = "embedding_bag",
    .dtypes = dtypes_between(DType::kFloat16, DType::kFloat32) | only(DType::kUInt8),
    .shape = bag_shape,
    .cost = bag_cost,
    .decompose =
        [](Operands in, const Attributes& attrs) {
          return Tensors{pool_by_parts(in, attrs.as<EmbeddingAttrs>())};
        },
    .gradient = bag_gradient,
    .saves_inputs = kAllPositions,
    .batch = batch_one_by_one};
constexpr Operator kQuantizeRows{.name = "quantize_rows",
                                 .dtypes = only(DType::kFloat32),
                                 .shape = quantize_shape,
                                 .cost = per_input<4>,
                                 .batch = batch_rows};
constexpr Operator kDequantizeRows{
    .name = "dequantize_rows",
    .dtypes = only(DType::kUInt8),
    .shape = [](Operands in, const Attributes&) { return Types(table_type(in[0])); },
    .cost = per_output<2>,
    .gradient = [](const Backward& backward) { return Tensors{backward.grads[0]}; },
    .batch = batch_rows};

std::string EmbeddingAttrs::table() const { return name.empty() ? "the table" : "table " + quote(name); }

void EmbeddingAttrs::refuse_id(std::string_view op, int64_t id, IntList position, int64_t rows) const {
  fail("{}: id {} at position {} is out of range for {}, which has {} rows", op, id, position, table(), rows);
}

Type table_type(const Tensor& table) {
  require(table.rank() == 2, "embedding: the table {} must have two axes", table.shape());
  if (table.dtype() != DType::kUInt8) return type_of(table);
  require(!known_less(table.extent(1), kRangeBytes),
          "embedding: uint8{} is not a table that quantize_rows made", table.shape());
  return {DType::kFloat32, {table.extent(0), table.extent(1) - kRangeBytes}};
}

Tensor pool_by_parts(Operands in, const EmbeddingAttrs& attrs, bool maximum) {
  const Tensor& ids = in[1];
  Tensor rows = apply(kEmbedding, {in[0], ids}, EmbeddingAttrs{attrs.name, attrs.padding, attrs.sparse});
  if (is_half(rows.dtype())) rows = to(rows, DType::kFloat32);
  if (in[3]) rows = rows * unsqueeze(in[3], -1);
  if (!in[2] && attrs.padding < 0 && !maximum) {
    if (!attrs.mean) return sum(rows, {1});
    return known_less(0, ids.extent(1)) ? mean(rows, {1}) : sum(rows, {1}) / max_dim(ids.extent(1), 1);
  }
  rows = flatten(rows, 0, -2);
  const Tensor bags = bag_of_each_id(in);
  const Tensor counted = ne(flatten(ids), attrs.padding);
  if (maximum) return greatest_in_bags(rows, bags, bag_count(in), counted);
  return reduce_segments(rows, bags, bag_count(in), attrs.mean, attrs.padding < 0 ? Tensor() : counted);
}

Tensor embedding(const Tensor& ids, const Tensor& weight, const EmbeddingOptions& options) {
  const Tensor rows = apply(kEmbedding, {weight, ids}, make_attrs("embedding", weight, options));
  return to(rows, options.dtype.value_or(rows.dtype()));
}

Tensor embedding_bag(const Tensor& ids, const Tensor& weight, const Bags& bags, std::string_view mode,
                     const Tensor& per_sample_weights, const EmbeddingOptions& options) {
  if (mode != "sum" && mode != "mean" && mode != "max")
    fail("embedding_bag: the mode must be sum, mean or max, not {}", quote(mode));
  EmbeddingAttrs attrs = make_attrs("embedding_bag", weight, options);
  attrs.mean = mode == "mean";
  const bool is_double = weight.dtype() == DType::kFloat64;
  Tensor weights;
  if (per_sample_weights) {
    require(mode == "sum", "embedding_bag: weights need the mode sum, not {}", mode);
    require(is_floating(per_sample_weights.dtype()), "embedding_bag: the weights must be floating, not {}",
            per_sample_weights.dtype());
    weights = to(per_sample_weights, is_double ? DType::kFloat64 : DType::kFloat32);
  }
  const Tensors in{weight, ids, checked_bounds(ids, bags, attrs), weights};
  const DType dtype = options.dtype.value_or(table_type(weight).dtype);
  if (!is_double && mode != "max") return to(apply(kEmbeddingBag, in, std::move(attrs)), dtype);
  bag_shape(in, {});
  return to(pool_by_parts(in, attrs, mode == "max"), dtype);
}

Tensor quantize_rows(const Tensor& table) {
  return apply(kQuantizeRows, {is_floating(table.dtype()) ? to(table, DType::kFloat32) : table});
}

Tensor dequantize_rows(const Tensor& table) { return apply(kDequantizeRows, {table}); }

}  // namespace ebb
