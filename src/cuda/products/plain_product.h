#pragma once

#include "cuda/common/strided.h"

namespace ebb::cuda {

/// A product with a thread for each result, for what cuBLAS does not take, such as integers. The operands are
/// the result, a row of a, and a column of b.
struct PlainProduct {
  Array out, a, b;
  Strided<3> loop;
  int64_t depth;
  int64_t a_step, b_step;  ///< Along the depth, in bytes.
};
void run(const PlainProduct& product);

}  // namespace ebb::cuda
