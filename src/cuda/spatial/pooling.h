#pragma once

#include "cuda/spatial/sweep.h"

namespace ebb::cuda {

/// Pooling of float32 or float64, or its gradient. Each thread gathers one element, so no sum needs an
/// atomic.
struct Pooling {
  enum Kind : uint8_t { kMax, kAverageInside, kAveragePadded, kSum };

  Kind kind;
  bool adaptive;
  Sweep sweep;
  Divider channels;
  DType dtype;
  std::byte *in, *out;
  /// For kMax: where in its image each output's first maximum lies. Pooling writes these and `out` unless
  /// they are null, and the gradient reads them.
  int64_t* places;
};
void run(const Pooling& pooling);
void run_gradient(const Pooling& pooling);

}  // namespace ebb::cuda
