#pragma once

#include <vector>

#include "ops/operator.h"

namespace ebb {

/// Every operator that eager code calls, as opposed to those that only traces and passes make. They are
/// listed by hand, because objects that register themselves vanish under static linking.
const std::vector<const Operator*>& all_operators();

}  // namespace ebb
