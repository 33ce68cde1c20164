#include "ops/products/attention.h"

#include <cmath>

#include "ebb/ops/creation.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/normalization.h"
#include "ebb/ops/products.h"
#include "ebb/ops/random.h"
#include "ebb/ops/reduction.h"
#include "ebb/ops/view.h"
#include "ops/device.h"
#include "ops/eager_layout.h"
#include "ops/elementwise/elementwise.h"
#include "ops/interceptor.h"
#include "ops/products/products.h"
#include "ops/rules.h"

namespace ebb {
namespace {

constexpr std::string_view kName = "scaled_dot_product_attention";
using enum AttentionAttrs::Input;

// The decomposition, for dropout, float64 and second derivatives.

// Repeats each head of a key or value for the query's heads that share it.
Tensor spread_heads(const Tensor& x, const Dim& heads) {
  if (x.extent(-3) == heads || x.extent(-3) == 1) return x;
  const int64_t axis = x.rank() - 3;
  const Shape spread = x.shape().inserting(axis + 1, exact_div(heads, x.extent(axis)));
  return reshape(expand(unsqueeze(x, axis + 1), spread), x.shape().with(axis, heads));
}

// The adjoint of `spread_heads` and of broadcasting the batch.
Tensor gather_heads(const Tensor& gradient, const Tensor& x) {
  const Shape grouped =
      gradient.shape().with(1, x.extent(1)).inserting(2, exact_div(gradient.extent(1), x.extent(1)));
  return sum_to_size(sum(reshape(gradient, grouped), {2}), x.shape());
}

Tensor probabilities(const Tensor& query, const Tensor& key, const Tensor& bias, const Tensor& keep,
                     const AttentionAttrs& attrs) {
  Tensor scores = matmul(query, swapped(key)) * attrs.scale;
  if (keep) scores = where(keep, scores, attrs.fill);
  if (bias) scores = scores + bias;
  if (attrs.causal) {
    const OnDeviceOf beside(scores);
    scores = scores + triu(full({query.extent(-2), key.extent(-2)}, -kInfinity, scores.dtype()), 1);
  }
  if (attrs.zeroed == ZeroedRows::kFullyMasked) {
    const Tensor masked = all(eq(scores, -kInfinity), {-1}, true);
    return where(masked, 0, softmax(where(masked, 0, scores), -1));
  }
  const Tensor result = softmax(scores, -1);
  return attrs.zeroed == ZeroedRows::kAll ? where(isnan(result), 0, result) : result;
}

Tensors attention_formula(Operands in, const Attributes& attrs) {
  const auto spread = [&](const Tensor& x) { return spread_heads(widened(x), in[kQuery].extent(1)); };
  const Tensor weights =
      probabilities(widened(in[kQuery]), spread(in[kKey]), in[kBias], in[kKeep], attrs.as<AttentionAttrs>());
  return {to(matmul(weights, spread(in[kValue])), in[kQuery].dtype())};
}

Tensors decomposed_gradient(const Backward& backward) {
  const auto& attrs = backward.attrs.as<AttentionAttrs>();
  const Operands in = backward.in;
  const Tensor& incoming = backward.grads[0];
  const Tensor key = spread_heads(in[kKey], in[kQuery].extent(1));
  const Tensor value = spread_heads(in[kValue], in[kQuery].extent(1));
  const Tensor weights = probabilities(in[kQuery], key, in[kBias], in[kKeep], attrs);
  const Tensor of_weights = matmul(incoming, swapped(value));
  const Tensor of_scores = weights * (of_weights - sum(weights * of_weights, {-1}, true));
  const Tensor of_product = (in[kKeep] ? where(in[kKeep], of_scores, 0) : of_scores) * attrs.scale;
  return {matmul(of_product, key), gather_heads(matmul(swapped(of_product), in[kQuery]), in[kKey]),
          gather_heads(matmul(swapped(weights), incoming), in[kValue]),
          backward.needs[kBias] ? sum_to_size(of_scores, in[kBias].shape()) : Tensor(), Tensor()};
}

// The fused operators.

void require_fits(const Tensor& mask, const Shape& scores) {
  if (!mask) return;
  bool fits = mask.rank() <= scores.rank();
  for (int64_t axis = -1; fits && axis >= -mask.rank(); --axis) {
    fits = may_equal(mask.extent(axis), 1) || may_equal(mask.extent(axis), scores[scores.rank() + axis]);
  }
  require(fits, "{}: a mask of {} does not broadcast to scores of {}", kName, mask.shape(), scores);
}

void require_fit(bool condition, const Tensor& query, const Tensor& key, const Tensor& value,
                 std::string_view problem) {
  require(condition, "{}: the query is {}, the key {} and the value {}: {}", kName, query.shape(),
          key.shape(), value.shape(), problem);
}

void require_matrices_fit(const Tensor& query, const Tensor& key, const Tensor& value) {
  require_fit(may_equal(query.extent(-1), key.extent(-1)), query, key, value,
              "query and key differ in their last axis");
  require_fit(may_equal(key.extent(-2), value.extent(-2)), query, key, value,
              "key and value differ in length");
}

bool may_divide(const Dim& part, const Dim& whole) {
  return !part.is_static() || !whole.is_static() || part == whole || (part != 0 && whole % part == 0);
}

Shape scores_shape(Operands in) { return in[kQuery].shape().with(3, in[kKey].extent(2)); }

Types attention_shape(Operands in, const Attributes&) {
  const Tensor& query = in[kQuery];
  const Tensor& key = in[kKey];
  const Tensor& value = in[kValue];
  require_same_dtype(kName, in.first(kKeep));
  require_matrices_fit(query, key, value);
  require_fit(may_equal(key.extent(1), value.extent(1)) && may_divide(key.extent(1), query.extent(1)), query,
              key, value, "key and value must have one number of heads, which divides the query's");
  for (const Tensor& x : {key, value}) {
    require_fit(may_equal(x.extent(0), query.extent(0)) || may_equal(x.extent(0), 1), query, key, value,
                "the batch sizes differ");
  }
  require_fits(in[kBias], scores_shape(in));
  require_fits(in[kKeep], scores_shape(in));
  return Type{query.dtype(), query.shape().with(3, value.extent(3))};
}

// `kDepths` and `kValueDepths` count the products that run over the depth of the query and of the value. Each
// score also takes a scale, a mask and a softmax.
template <int kDepths, int kValueDepths>
Cost attention_cost(const Usage& usage) {
  Cost cost = traffic(usage);
  const Dim scores = scores_shape(usage.in).numel();
  cost.macs = scores * (kDepths * usage.in[kQuery].extent(3) + kValueDepths * usage.in[kValue].extent(3));
  cost.flops = 2 * cost.macs + 7 * scores;
  return cost;
}

// A key or value that broadcasts gets a gradient for each of the query's batches.
Types backward_shape(Operands in, const Attributes&) {
  Types types;
  for (const Tensor& x : in.first(kBias))
    types.push_back({x.dtype(), x.shape().with(0, in[kQuery].extent(0))});
  return types;
}

Tensors attention_gradient(const Backward& backward) {
  const Operands in = backward.in;
  if (modes().grad_enabled || backward.needs[kBias] || in[kKeep]) return decomposed_gradient(backward);
  const Tensors gradients =
      apply_all(kAttentionBackward,
                {in[kQuery], in[kKey], in[kValue], in[kBias], Tensor(), backward.grads[0]}, backward.attrs);
  return {gradients[kQuery], sum_to_size(gradients[kKey], in[kKey].shape()),
          sum_to_size(gradients[kValue], in[kValue].shape()), Tensor(), Tensor()};
}

// The new batch axis merges with the old one.
Tensors merge_batches(const Batch& batch) {
  Tensors in = batch_all(batch);
  const Dim batches = in[kQuery].extent(1);
  for (Tensor& x : in) {
    if (!x) continue;
    while (x.rank() < 5) x = unsqueeze(x, 1);
    x = flatten(expand(x, x.shape().with(1, batches)), 0, 1);
  }
  Tensors results = apply_all(batch.op, in, batch.attrs);
  for (Tensor& x : results) x = reshape(x, x.shape().with(0, batches).inserting(0, batch.size));
  return results;
}

// Gives x exactly one axis before its last three, by broadcasting it to `batch` and flattening those axes.
Tensor with_one_batch_axis(const Tensor& x, const Shape& batch) {
  Shape shape = x.shape();
  while (shape.rank() < 3) shape = shape.inserting(0, 1);
  const Shape tail = shape.slice(shape.rank() - 3, shape.rank());
  if (x.rank() == 4 && batch.rank() == 1 && x.extent(0) == batch[0]) return x;
  return reshape(expand(reshape(x, shape), batch.followed_by(tail)), tail.inserting(0, batch.numel()));
}

Dim heads_in(const Tensor& x) { return x.rank() < 3 ? 1 : x.extent(-3); }

}  // namespace

constexpr Operator kAttention{.name = "attention",
                              .dtypes = dtypes_between(DType::kFloat16, DType::kFloat32),
                              .shape = attention_shape,
                              .cost = attention_cost<1, 1>,
                              .decompose = attention_formula,
                              .widens_halves = true,
                              .gradient = attention_gradient,
                              .saves_inputs = kAllPositions,
                              .batch = merge_batches};

constexpr Operator kAttentionBackward{.name = "attention_backward",
                                      .dtypes = kAttention.dtypes,
                                      .shape = backward_shape,
                                      .cost = attention_cost<3, 2>,
                                      .widens_halves = true,
                                      .batch = merge_batches};

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask, double dropout_p, bool is_causal,
                                    std::optional<double> scale, bool enable_gqa) {
  const int64_t rank = std::max({query.rank(), key.rank(), value.rank()});
  require_fit(std::min({query.rank(), key.rank(), value.rank()}) >= (enable_gqa ? 3 : 2), query, key, value,
              enable_gqa ? "each needs at least three axes" : "each needs at least two axes");
  require(is_floating(query.dtype()), "{}: expected a floating dtype, found {}", kName, query.dtype());
  require_same_dtype(kName, {query, key, value});
  require_matrices_fit(query, key, value);
  require(dropout_p >= 0 && dropout_p <= 1, "{}: dropout_p must be between 0 and 1, found {}", kName,
          dropout_p);
  require(!attn_mask || !is_integer(attn_mask.dtype()), "{}: attn_mask must be bool or floating, found {}",
          kName, attn_mask ? attn_mask.dtype() : DType::kBool);

  // The leading axes of the scores, heads included.
  Shape leading = query.shape().slice(0, query.rank() - 2);
  for (const Tensor& x : {key, value}) {
    Shape theirs = x.shape().slice(0, x.rank() - 2);
    if (enable_gqa) {
      require_fit(may_divide(heads_in(x), heads_in(query)), query, key, value,
                  "the heads of key and value must divide the query's");
      theirs.back() = 1;
    }
    leading = broadcast_shapes(kName, leading, theirs);
  }
  require_fits(attn_mask, leading.followed_by({query.extent(-2), key.extent(-2)}));

  const AttentionAttrs attrs{.scale = scale ? *scale : 1 / std::sqrt(std::max<double>(query.size(-1), 1)),
                             .causal = is_causal,
                             .zeroed = ZeroedRows::kFullyMasked};
  Tensor bias = attn_mask;
  if (bias && bias.dtype() == DType::kBool) bias = where(bias, 0.0, -kInfinity);
  if (bias) bias = to(bias, query.dtype());

  const Dim heads = rank < 3 ? 1 : leading.back();
  if (dropout_p > 0 || query.dtype() == DType::kFloat64 || heads_in(key) != heads_in(value)) {
    const auto spread = [&](const Tensor& x) { return enable_gqa ? spread_heads(x, heads) : x; };
    const Tensor weights = probabilities(query, spread(key), bias, {}, attrs);
    return matmul(dropout_p > 0 ? dropout(weights, dropout_p) : weights, spread(value));
  }

  const Shape batch = leading.slice(0, std::max<int64_t>(rank - 3, 0));
  Tensor all_queries = with_one_batch_axis(query, batch);
  if (heads_in(query) != heads) all_queries = expand(all_queries, all_queries.shape().with(1, heads));
  if (bias && batch.rank() > 1 && bias.rank() > 3) bias = with_one_batch_axis(bias, batch);
  Tensor result =
      apply(kAttention,
            {all_queries, with_one_batch_axis(key, batch), with_one_batch_axis(value, batch), bias, Tensor()},
            attrs);
  if (rank != 4) result = reshape(result, leading.followed_by({query.extent(-2), value.extent(-1)}));
  // PyTorch's fused kernel lays its result out like the query, and the calls that it declines are row-major.
  const auto suits_fused = [&](const Tensor& x) {
    return has_layout(x) && x.rank() == rank && x.stride(-1) == 1 && x.size(-1) == query.size(-1);
  };
  const bool fused = (rank == 3 || rank == 4) && suits_fused(query) && suits_fused(key) && suits_fused(value);
  return fused ? laid_out_like(std::move(result), query) : in_row_major(std::move(result));
}

}  // namespace ebb
