#pragma once

#include "language/decoder/weight_store.h"

namespace ebb::language {

/// The end of a decoder, from its last hidden rows to their logits. With z = inner * (x W^T + bias), the
/// logits are outer * tanh(z) if they are capped, and otherwise outer * z.
struct Head {
  /// Recognises it in a step's graph. Throws if the logits come about in another way.
  static Head before(const Tensor& logits);

  Tensor x;
  Tensor chosen;  ///< The rows of x that have logits, if not all do.
  Matrix matrix;
  bool is_transposed = false;  ///< Whether the matrix has a column for each token, and not a row.
  double inner = 1;
  double outer = 1;
  bool is_capped = false;
};

struct HeadLoss {
  Tensor loss;      ///< A scalar.
  Tensor gradient;  ///< By x.
};

/// The cross-entropy of `labels`, summed over the rows and multiplied by `weight`. The logits are computed
/// for a chunk of the vocabulary at a time, and each chunk does its part of the gradient at once.
HeadLoss head_loss(const Head& head, const Tensor& labels, const Tensor& weight);

}  // namespace ebb::language
