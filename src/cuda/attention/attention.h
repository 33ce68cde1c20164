#pragma once

#include <cstdint>

#include "core/portable.h"

// Attention in float32, a tile of scores at a time, so that the scores never reach the device's memory.
namespace ebb::cuda {

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride, column_stride;

  EBB_PORTABLE T* address(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  EBB_PORTABLE T& at(int64_t row, int64_t column) const { return *address(row, column); }
};

/// One matrix for each batch and head, with any strides.
template <class T>
struct Heads {
  T* data = nullptr;
  int64_t batch_stride = 0, head_stride = 0, row_stride = 0, column_stride = 0;

  EBB_PORTABLE Matrix<T> of(int64_t batch, int64_t head) const {
    return {data + batch * batch_stride + head * head_stride, row_stride, column_stride};
  }
};

/// The formula of ops/products/attention.h, with at least one query and one key.
struct Attention {
  int64_t batches, heads, queries, keys, depth, value_depth;
  int64_t group;  ///< How many consecutive heads share a key and a value.
  Heads<const float> query, key, value;
  Heads<const float> bias;    ///< Its data may be null.
  Heads<const uint8_t> keep;  ///< Likewise.
  float scale, fill;
  bool causal;
  bool zeroes_masked_rows, zeroes_all_nans;
};

struct AttentionForward {
  Attention attention;
  Heads<float> out;
};
void run(const AttentionForward& forward);

/// A row's probabilities are exp(score - shift) * factor.
struct SoftmaxRow {
  float shift, factor;
  float mean;  ///< Of the probabilities' gradients, weighted by the probabilities.
};

/// Recomputes the probabilities, so the forward pass has nothing to save.
struct AttentionBackward {
  Attention attention;
  Heads<const float> incoming;
  Heads<float> dquery, dkey, dvalue;
  SoftmaxRow* rows;  ///< Scratch, with room for every query of every head.
};
void run(const AttentionBackward& backward);

}  // namespace ebb::cuda
