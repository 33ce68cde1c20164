#pragma once

#include "ops/normalization/normalization.h"

namespace ebb::cuda {

/// kLayerNorm and kRmsNorm of a sum, with their bits. Inputs: x, the weight, the bias, and what is added to
/// x, which has its shape.
extern const Operator kResidualLayerNorm, kResidualRmsNorm;

}  // namespace ebb::cuda
