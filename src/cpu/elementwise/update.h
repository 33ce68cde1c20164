#pragma once

#include <cstdint>

#include "ops/elementwise/update.h"

// Optimisers' updates, each one pass over `count` adjacent floats or doubles.
namespace ebb::kernels {

/// A parameter, its gradient, and the optimiser's arrays for it, of which unused ones are null.
template <class T>
struct UpdateArrays {
  T* parameter;
  const T* gradient;
  T* first;    ///< The momentum.
  T* second;   ///< The average or sum of squared gradients.
  T* largest;  ///< The largest `second` so far.
  int64_t count;
};

void update(const UpdateArrays<float>& arrays, const UpdateRule& rule);
void update(const UpdateArrays<double>& arrays, const UpdateRule& rule);

}  // namespace ebb::kernels
