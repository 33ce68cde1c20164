#pragma once

#include "ops/spatial/convolution.h"

namespace ebb::cuda {

/// kConvolution, with leave to round its operands to TF32.
extern const Operator kRoundedConvolution;

}  // namespace ebb::cuda
