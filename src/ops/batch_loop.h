#pragma once

#include "ops/operator.h"

namespace ebb {

/// Batching rule for an operator of one output whose samples can share no work: one call for each.
Tensors batch_one_by_one(const Batch& batch);

}  // namespace ebb
