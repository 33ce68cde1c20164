#pragma once

#include <vector>

#include "ops/operator.h"

namespace ebb {

/// Every operator that can be called eagerly. They are listed by hand, because objects that register
/// themselves vanish under static linking.
const std::vector<const Operator*>& all_operators();

}  // namespace ebb
