#pragma once

#include "ops/operator.h"

namespace ebb::autograd {

/// The type of x's gradient. It is x's own, except that an 8-bit table has that of the numbers it stands for.
Type gradient_type(const Tensor& x);

}  // namespace ebb::autograd
