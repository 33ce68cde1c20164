#pragma once

#include "cuda/elementwise/elementwise.h"
#include "ops/elementwise/unary.h"

namespace ebb::cuda {

struct ChainAttrs {
  Chain chain;
  DType result;
  int64_t flops;  ///< For each element.
};

/// With ChainAttrs. The inputs broadcast.
extern const Operator kFusedChain;

/// Queues one function. The inputs broadcast to `out`, and none is of a half type.
void compute(Function function, Operands in, const Tensor& out, const ParameterAttrs& constants = {},
             Faults faults = {});

}  // namespace ebb::cuda
