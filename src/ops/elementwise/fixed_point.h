#pragma once

#include "ops/elementwise/fixed_point_math.h"
#include "ops/operator.h"

// Exact sums, for the residual streams of reversible layers. Each number is an integer `count` times its own
// unit, 2^-`exponent`. While the unit does not change, subtraction undoes addition exactly.

namespace ebb {

/// What must be recorded about additions so that they can be undone.
struct FixedPointLog {
  /// A number as it was before an addition changed its unit, which can drop its last digits. A number has to
  /// grow or shrink by a large factor for that, so these records are few.
  struct Rescaled {
    int64_t addition;
    int64_t index;
    int64_t count;
    int16_t exponent;
  };

  int64_t additions = 0;  ///< Those that have not been undone.
  std::vector<Rescaled> rescaled;
  double peak = 0;  ///< The largest magnitude after the last call. Infinite if a delta was not finite.
};

struct FixedPointAttrs {
  bool undoes;  ///< Subtracts the delta of the last addition, which restores the numbers exactly.
  FixedPointLog* log;
};

/// Adds a float32 or float64 delta to fixed-point numbers. Its outputs are (values of the delta's dtype,
/// int64 counts, int16 exponents). The last two are updated in place, so it is called with `launch_now`, on
/// row-major operands, and is never part of a graph.
extern const Operator kAddFixedPoint;

/// A uint32 hash of the 32-bit words of a tensor, which are numbered from `first`. The hashes of tensors that
/// follow each other add up to that of the whole, and changing any one word changes it.
Tensor hash_words(const Tensor& x, int64_t first);

struct HashAttrs {
  int64_t first;
};

}  // namespace ebb
