#pragma once

#include <cstddef>
#include <cstdint>

// Attention in float32, a block of queries at a time, so that the scores never leave the cache.
#include "ops/products/attention.h"

namespace ebb::kernels {

/// One matrix for each batch and head, with any strides.
template <class T>
struct Heads {
  T* data = nullptr;
  int64_t batch_stride = 0, head_stride = 0, row_stride = 0, column_stride = 0;

  T* row(int64_t batch, int64_t head, int64_t index) const {
    return data + batch * batch_stride + head * head_stride + index * row_stride;
  }
};

struct AttentionSettings {
  float scale = 1;
  float fill = 0;
  bool causal = false;  ///< Adds minus infinity to the scores above the diagonal.
  ZeroedRows zeroed = ZeroedRows::kNone;

  /// A scale that shrinks goes on the query, and one that enlarges on the scores. So nothing overflows that
  /// would not in any other order.
  bool scales_query() const { return scale > -1 && scale < 1; }
  bool scales_scores() const { return !scales_query() && scale != 1; }
  /// Whether a query gets zeros, given the denominator of its softmax.
  bool zeroes(float sum) const {
    return !(sum > 0) && (zeroed == ZeroedRows::kAll || (zeroed == ZeroedRows::kFullyMasked && sum == 0));
  }
};

/// softmax(where(keep, scale * query key^T, fill) + bias) value.
struct Attention {
  int64_t batches, heads, queries, keys, depth, value_depth;
  int64_t group;  ///< How many consecutive heads share a key and a value.
  Heads<const float> query, key, value;
  Heads<const float> bias;    ///< Its data may be null.
  Heads<const uint8_t> keep;  ///< Likewise.
  AttentionSettings settings;
};

struct AttentionGradients {
  Heads<const float> result;
  Heads<float> query, key, value;
  Heads<float> bias = {};  ///< One for each score. Its data may be null.
};

// Outputs have adjacent columns. The scratch is for `thread_count()` threads, and depends only on sizes.

int64_t attention_scratch_bytes(const Attention& problem);
void attend(Attention problem, Heads<float> result, std::byte* scratch);

/// Recomputes the probabilities, so the forward pass has nothing to save.
int64_t attention_backward_scratch_bytes(const Attention& problem);
void attend_backward(const Attention& problem, const AttentionGradients& gradients, std::byte* scratch);

}  // namespace ebb::kernels
