#include "ops/products/span_attention.h"

#include "ebb/ops/reduction.h"
#include "ops/apply.h"
#include "ops/elementwise/elementwise.h"
#include "ops/rules.h"

namespace ebb {
namespace {

void require_masks_fit(Operands masks, const Shape& scores) {
  for (const Tensor& mask : masks) {
    if (!mask) continue;
    require(may_equal(broadcast_shapes("attention", mask.shape(), scores), scores),
            "attention: a mask of {} does not broadcast to scores of {}", mask.shape(), scores);
  }
}

Types token_spans_shape(Operands in, const Attributes& attrs) {
  const auto& own = attrs.as<TokenSpansAttrs>();
  for (size_t i = 0; i < own.masks.size(); ++i) {
    const Operands masks = in.subspan(1 + 2 * i, 2);
    Shape scores(4, 1);
    for (const Tensor& mask : masks)
      scores = mask ? broadcast_shapes("attention", scores, mask.shape()) : scores;
    require_masks_fit(
        masks, {own.batch, scores[1], own.masks[i].has_token_queries ? own.length : scores[2], own.length});
  }
  return {Type{DType::kInt64, {own.batch, 3}}, Type{DType::kInt64, {}}};
}

Types token_indices_shape(Operands in, const Attributes& attrs) {
  const Shape& sizes = attrs.as<ShapeAttrs>().shape;
  return {Type{DType::kInt64, {sizes[0]}}, Type{DType::kInt64, {in[0].extent(0) * sizes[1]}}};
}

Shape unpacked_scores(Operands in, const SpanAttentionAttrs& attrs) {
  const Tensor& query = in[AttentionAttrs::kQuery];
  return {in[SpanAttentionAttrs::kSpans].extent(0), query.extent(1),
          attrs.has_token_queries ? attrs.length : query.extent(2), attrs.length};
}

Types span_attention_shape(Operands in, const Attributes& attrs) {
  const auto& own = attrs.as<SpanAttentionAttrs>();
  const Tensor& query = in[AttentionAttrs::kQuery];
  Types types = kAttention.shape(
      {query, in[AttentionAttrs::kKey], in[AttentionAttrs::kValue], Tensor(), Tensor()}, own.attention);
  require_masks_fit(in.subspan(AttentionAttrs::kBias, 2), unpacked_scores(in, own));
  return types;
}

Types span_attention_backward_shape(Operands in, const Attributes& attrs) {
  Types types{type_of(in[0]), type_of(in[1]), type_of(in[2])};
  if (in.back()) types.push_back({in.back().dtype(), unpacked_scores(in, attrs.as<SpanAttentionAttrs>())});
  return types;
}

// As if every query saw a whole sequence. The parameters count the products over the query's depth, and those
// over the value's.
template <int kDepths, int kValueDepths>
Cost span_attention_cost(const Usage& usage) {
  const Tensor& query = usage.in[AttentionAttrs::kQuery];
  const Dim scores = query.shape().with(3, usage.attrs.as<SpanAttentionAttrs>().length).numel();
  const Dim steps = kDepths * query.extent(3) + kValueDepths * usage.in[AttentionAttrs::kValue].extent(3);
  Cost cost = with_macs(usage, scores * steps, 7 * scores);
  cost.is_bound = true;
  return cost;
}

constexpr Operator kSpanAttentionBackward{.name = "span_attention_backward",
                                          .dtypes = kUpToFloat32,
                                          .shape = span_attention_backward_shape,
                                          .cost = span_attention_cost<3, 2>,
                                          .widens_halves = true};

Tensors span_attention_gradient(const Backward& backward) {
  const Tensor bias = backward.needs[AttentionAttrs::kBias] ? backward.in[AttentionAttrs::kBias] : Tensor();
  Tensors in(backward.in.begin(), backward.in.end());
  in.insert(in.end(), {backward.grads[0], bias});
  Tensors gradients = apply_all(kSpanAttentionBackward, in, backward.attrs);
  if (bias) gradients.back() = sum_to_size(gradients.back(), bias.shape());
  gradients.resize(backward.in.size());
  return gradients;
}

}  // namespace

constexpr Operator kTokenSpans{
    .name = "token_spans", .shape = token_spans_shape, .cost = traffic, .widens_halves = true};

constexpr Operator kTokenIndices{.name = "token_indices", .shape = token_indices_shape, .cost = traffic};

constexpr Operator kSpanAttention{.name = "span_attention",
                                  .dtypes = kUpToFloat32,
                                  .shape = span_attention_shape,
                                  .cost = span_attention_cost<1, 1>,
                                  .widens_halves = true,
                                  .gradient = span_attention_gradient,
                                  .saves_inputs = kAllPositions};

}  // namespace ebb
