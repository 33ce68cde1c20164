#pragma once

#include "ops/operator.h"

namespace ebb {

struct ReduceAttrs {
  Ints axes;  ///< In [0, rank), ascending. Here, none means none.
  bool keepdim = false;

  bool operator==(const ReduceAttrs&) const = default;
};

/// With ReduceAttrs. Each keeps its input's dtype; the public `sum` and `prod` first widen integers to int64.
extern const Operator kSum, kMean, kProd, kAmax, kAmin, kSumOfSquares;
/// With ReduceAttrs. Gives the mean and the uncorrected variance.
extern const Operator kMoments;
/// With AxisAttrs. The first two drop the axis.
extern const Operator kArgmax, kArgmin, kCumsum, kCumprod;

OperatorList reduction_operators();
OperatorList scan_operators();

}  // namespace ebb
