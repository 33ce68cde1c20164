#pragma once

#include "cpu/attention/attention.h"
#include "cpu/products/panel.h"

// The steps of attention between its products.
namespace ebb::kernels {

/// The queries whose scores are computed together: a multiple of a tile's rows and of the widest vector.
inline constexpr int64_t kQueryBlock = 48;

/// The scores of consecutive queries of one head against its first `columns` keys.
struct ScoreBlock {
  int64_t batch, head, first_row, rows, columns;
  float* scores;
  int64_t stride;              ///< Leaves room for whole vectors.
  float factors[kQueryBlock];  ///< What each row must be multiplied by to sum to one.
};

/// Turns query key^T into the softmax's numerators, and sets the factors.
void exponentiate_scores(const Attention& problem, ScoreBlock& block);

/// Normalises the numerators, and turns `gradients`, laid out as they are, from those of the probabilities
/// into those of query key^T. A `keep` mask must give its keys no weight.
void differentiate_scores(const Attention& problem, ScoreBlock& block, float* gradients);

void scale_rows(float* data, int64_t stride, int64_t rows, int64_t columns, const float* factors);

/// True if the elements are finite, and so small that no sum of their products can overflow.
bool is_moderate(Matrix matrix, int64_t rows, int64_t columns);

}  // namespace ebb::kernels
