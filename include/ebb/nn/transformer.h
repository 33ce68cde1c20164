#pragma once

#include <optional>

#include "ebb/nn/module.h"

#pragma GCC visibility push(default)

namespace ebb::nn {

/// What a query may not see. A boolean mask is true where attention is forbidden; a floating one is added
/// to the scores.
struct AttentionMasks {
  Tensor attn_mask;         ///< [queries, keys] or [batch * heads, queries, keys]
  Tensor key_padding_mask;  ///< [batch, keys]
  bool is_causal = false;   ///< With an `attn_mask`, a promise that it is the causal one.
};

struct MultiheadAttentionOptions {
  int64_t embed_dim = 0;
  int64_t num_heads = 1;
  double dropout = 0;
  bool bias = true;
  std::optional<int64_t> kdim;  ///< `embed_dim` by default, like `vdim`.
  std::optional<int64_t> vdim;
  bool batch_first = false;
};
class MultiheadAttention : public Layer<MultiheadAttentionOptions> {
 public:
  explicit MultiheadAttention(MultiheadAttentionOptions settings);
  void reset_parameters() override;
  /// Self-attention without a mask.
  Tensor forward(const Tensor& x) override { return attend(x, x, x).first; }
  /// The output and, if asked for, the weights: [batch, heads, queries, keys].
  std::pair<Tensor, Tensor> attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const AttentionMasks& masks = {}, bool need_weights = false);

 private:
  Tensors project(const Tensor& query, const Tensor& key, const Tensor& value) const;
};

struct TransformerLayerOptions {
  int64_t d_model = 0;
  int64_t nhead = 1;
  int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  std::string activation = "relu";  ///< Or "gelu". A child named "activation" takes its place.
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
};
struct TransformerEncoderLayer : Layer<TransformerLayerOptions> {
  explicit TransformerEncoderLayer(TransformerLayerOptions settings);
  Tensor forward(const Tensor& x) override { return encode(x); }
  Tensor encode(const Tensor& source, const AttentionMasks& masks = {});
};
struct TransformerDecoderLayer : Layer<TransformerLayerOptions> {
  explicit TransformerDecoderLayer(TransformerLayerOptions settings);
  Tensor decode(const Tensor& target, const Tensor& memory, const AttentionMasks& target_masks = {},
                const AttentionMasks& memory_masks = {});
};

/// Stacks of layers that all start with the options and the weights of `layer`, and then `norm`, if given.
struct TransformerEncoder : Module {
  TransformerEncoder(const TransformerEncoderLayer& layer, int64_t num_layers, ModulePtr norm = nullptr);
  Tensor forward(const Tensor& x) override { return encode(x); }
  Tensor encode(const Tensor& source, const AttentionMasks& masks = {});
};
struct TransformerDecoder : Module {
  TransformerDecoder(const TransformerDecoderLayer& layer, int64_t num_layers, ModulePtr norm = nullptr);
  Tensor decode(const Tensor& target, const Tensor& memory, const AttentionMasks& target_masks = {},
                const AttentionMasks& memory_masks = {});
};

}  // namespace ebb::nn

#pragma GCC visibility pop
