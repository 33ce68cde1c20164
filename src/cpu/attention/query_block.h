#pragma once

#include <limits>

#include "cpu/attention/attention.h"
#include "cpu/products/panel.h"

// Attention for a *block*: consecutive queries of one head, each in a lane of a few vectors. The scores have
// a row for each key. So keys and values are read where they lie, no vector is partly filled because a head
// is small, and the softmax needs no sum across lanes.
namespace ebb::kernels {

/// The vectors of the widest block.
inline constexpr int64_t kBlockVectors = 3;
/// The keys whose scores stay in L1 from one step to the next. Sums over keys are cut into such chunks.
inline constexpr int64_t kKeyChunk = 64;
/// A buffer that a product writes has room for so many more rows.
inline constexpr int64_t kSpareRows = 7;
/// The softmax subtracts the largest score, or this. So scores that are all minus infinity give zeros.
inline constexpr float kLeastShift = std::numeric_limits<float>::lowest();

/// Scratch with a column for each query. Its rows are `QueryBlock::width` apart.
struct BlockBuffers {
  float* operand;    ///< The queries or the result's gradient: a row for each element of either.
  float* sums;       ///< Likewise, for the result or the queries' gradient.
  float* masks;      ///< Two chunks.
  float* scores;     ///< A row for each key.
  float* gradients;  ///< Likewise, in the backward pass.
  float* panel;      ///< For `multiply_unpacked`.
};

struct QueryBlock {
  int64_t batch, head, first_row, rows;
  int64_t keys;  ///< The keys after so many have no weight.
  Matrix key, value;
  BlockBuffers buffers;

  int64_t width() const { return packed_size(1, rows); }
};

void attend_block(const Attention& problem, const QueryBlock& block, Heads<float> result);
/// The same bits for up to `costs::kFewQueries`, which would leave most lanes idle. A value's elements must
/// be adjacent.
void attend_few(const Attention& problem, const QueryBlock& block, Heads<float> result);

/// Writes the gradients of the queries and the bias. It leaves the probabilities in `scores`, and the
/// gradient of query key^T in `gradients`. A `keep` mask must give its keys no weight.
void differentiate_block(const Attention& problem, const QueryBlock& block,
                         const AttentionGradients& gradients);

/// True if the elements are finite, and so small that no sum of their products can overflow.
bool is_moderate(Matrix matrix, int64_t rows, int64_t columns);

}  // namespace ebb::kernels
