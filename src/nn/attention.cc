#include <limits>

#include "core/sizes/symbolic.h"
#include "ebb/nn/layers.h"
#include "ebb/nn/transformer.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/normalization.h"
#include "ebb/ops/products.h"
#include "ebb/ops/random.h"
#include "ebb/ops/view.h"
#include "nn/weights.h"
#include "ops/device.h"
#include "ops/movement/creation.h"

namespace ebb::nn {
namespace {

constexpr std::string_view kSeparateWeights[] = {"q_proj_weight", "k_proj_weight", "v_proj_weight"};

Tensor as_additive(const Tensor& mask, DType dtype) {
  if (is_floating(mask.dtype())) return to(mask, dtype);
  require(mask.dtype() == DType::kBool, "MultiheadAttention: expected a boolean or floating mask, found {}",
          mask.dtype());
  return where(mask, scalar_tensor(-std::numeric_limits<double>::infinity(), dtype), scalar_tensor(0, dtype));
}

// One mask to add to scores of shape [batch, heads, queries, keys]; undefined if there is none.
Tensor merge_masks(const AttentionMasks& masks, const Shape& scores, DType dtype, bool batched) {
  Tensor merged;
  if (const Tensor& mask = masks.attn_mask) {
    const Shape shared = scores.slice(2, 4);
    const Shape by_head = shared.inserting(0, scores[0] * scores[1]);
    require(may_equal(mask.shape(), shared) || may_equal(mask.shape(), by_head),
            "MultiheadAttention: expected an attn_mask of shape {} or {}, found {}", shared, by_head,
            mask.shape());
    merged = as_additive(mask.rank() == 3 ? reshape(mask, scores) : mask, dtype);
  } else if (masks.is_causal) {
    merged = as_additive(gt(arange(0, scores[3]), unsqueeze(arange(0, scores[2]), 1)), dtype);
  }
  if (const Tensor& mask = masks.key_padding_mask) {
    const Shape expected = batched ? Shape{scores[0], scores[3]} : Shape{scores[3]};
    require(may_equal(mask.shape(), expected),
            "MultiheadAttention: expected a key_padding_mask of shape {}, found {}", expected, mask.shape());
    const Tensor padding = as_additive(reshape(mask, {scores[0], 1, 1, scores[3]}), dtype);
    merged = merged ? merged + padding : padding;
  }
  return merged;
}

}  // namespace

MultiheadAttention::MultiheadAttention(MultiheadAttentionOptions settings) : Layer(settings) {
  const int64_t width = options.embed_dim;
  require(width > 0 && options.num_heads > 0 && width % options.num_heads == 0,
          "MultiheadAttention: embed_dim {} does not divide into {} heads", width, options.num_heads);
  require_probability("MultiheadAttention", options.dropout);
  options.kdim = options.kdim.value_or(width);
  options.vdim = options.vdim.value_or(width);
  const int64_t sources[] = {width, *options.kdim, *options.vdim};
  const bool stacked = options.kdim == width && options.vdim == width;
  add_parameter(*this, "in_proj_weight", {(3 * Dim(width)).value(), width}, stacked);
  for (size_t i = 0; i < 3; ++i) {
    add_parameter(*this, std::string(kSeparateWeights[i]), {width, sources[i]}, !stacked);
  }
  add_parameter(*this, "in_proj_bias", {3 * width}, options.bias);
  register_module("out_proj", Linear({width, width, options.bias}));
  MultiheadAttention::reset_parameters();
}

void MultiheadAttention::reset_parameters() {
  for (const Member& member : members()) {
    if (member.tensor && member.name.ends_with("_proj_weight")) init::xavier_uniform_(member.tensor);
  }
  fill_if_present(*this, "in_proj_bias", 0);
  fill_if_present(child("out_proj"), "bias", 0);
}

Tensors MultiheadAttention::project(const Tensor& query, const Tensor& key, const Tensor& value) const {
  const Tensor stacked = tensor("in_proj_weight");
  const Tensor bias = tensor("in_proj_bias");
  if (stacked && query.is_same(key) && key.is_same(value)) return chunk(linear(query, stacked, bias), 3, -1);
  const Tensors weights = stacked ? chunk(stacked, 3) : Tensors();
  const Tensors biases = bias ? chunk(bias, 3) : Tensors(3);
  Tensors projected{query, key, value};
  for (size_t i = 0; i < 3; ++i) {
    projected[i] = linear(projected[i], stacked ? weights[i] : tensor(kSeparateWeights[i]), biases[i]);
  }
  return projected;
}

std::pair<Tensor, Tensor> MultiheadAttention::attend(const Tensor& query, const Tensor& key,
                                                     const Tensor& value, const AttentionMasks& masks,
                                                     bool need_weights) {
  const int64_t rank = query.rank();
  const bool batched = rank == 3;
  const bool batch_first = batched && options.batch_first;
  require((batched || rank == 2) && key.rank() == rank && value.rank() == rank &&
              may_equal(key.shape().slice(0, rank - 1), value.shape().slice(0, rank - 1)) &&
              (!batched || may_equal(query.extent(batch_first ? 0 : 1), key.extent(batch_first ? 0 : 1))),
          "MultiheadAttention: query {}, key {} and value {} are not sequences of one batch", query.shape(),
          key.shape(), value.shape());

  const Dim heads = options.num_heads;
  const Dim head_size = options.embed_dim / heads;
  Tensors parts = project(query, key, value);
  for (Tensor& part : parts) {
    part = reshape(part, {part.extent(0), batched ? part.extent(1) : Dim(1), heads, head_size});
    part = batch_first ? permute(part, {0, 2, 1, 3}) : permute(part, {1, 2, 0, 3});
  }
  const Tensor &q = parts[0], &k = parts[1], &v = parts[2];

  const double p = training ? options.dropout : 0;
  const bool causal_alone = masks.is_causal && !masks.key_padding_mask && !need_weights;
  const OnDeviceOf beside(q);
  const Tensor mask =
      causal_alone ? Tensor() : merge_masks(masks, q.shape().with(3, k.extent(2)), q.dtype(), batched);
  Tensor mixed;
  Tensor weights;
  if (need_weights) {
    const Tensor scores = matmul(q / std::sqrt(static_cast<double>(head_size.value())), transpose(k, 2, 3));
    weights = dropout(softmax(mask ? scores + mask : scores, -1), p, training);
    mixed = matmul(weights, v);
    if (!batched) weights = squeeze(weights, {0});
  } else {
    mixed = scaled_dot_product_attention(q, k, v, mask, p, causal_alone);
  }
  mixed = batch_first ? permute(mixed, {0, 2, 1, 3}) : permute(mixed, {2, 0, 1, 3});
  return {child("out_proj")(reshape(mixed, query.shape())), weights};
}

}  // namespace ebb::nn
