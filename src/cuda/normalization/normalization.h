#pragma once

#include <cstddef>

#include "cuda/reduction/split.h"

// Norms and softmax, of dense float32. An output may be the very same memory as an input of its shape.
namespace ebb::cuda {

struct NormRows {
  int64_t count, length;
  float eps;
  bool centered;  ///< False for RMS normalisation.
  const float* x;
  const float* residual;  ///< Added to x first, unless it is null.
  const float* weight;    ///< May be null.
};

struct Norm {
  NormRows rows;
  const float* bias;  ///< May be null.
  float* y;
};
void run(const Norm& norm);

struct RowStatistics {
  float mean;
  float inverse_deviation;
};

struct NormBackward {
  NormRows rows;
  const float* dy;
  float *dx, *dweight, *dbias;
  RowStatistics* statistics;  ///< Scratch, with room for every row.
  Split columns;              ///< Of the sums for the parameters.
  std::byte* partials;
};
void run(const NormBackward& backward);

/// Along the middle axis of [outer, length, inner].
struct Softmax {
  int64_t outer, length, inner;
  bool logarithmic;
  const float* in;  ///< For the gradient, the softmax's result.
  const float* dy;  ///< Null except for the gradient.
  float* out;
};
void run(const Softmax& softmax);

}  // namespace ebb::cuda
