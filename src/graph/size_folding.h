#pragma once

#include "ops/operator.h"

namespace ebb {

/// The elements of an operator's only output, of type `result`, if they follow from `known_sizes` of its
/// inputs.
std::optional<Shape> fold_sizes(const Operator& op, Operands in, const Attributes& attrs, const Type& result);

}  // namespace ebb
