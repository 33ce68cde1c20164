#pragma once

#include "ebb/tensor.h"

namespace ebb {

/// How many in-place writes the elements of x have seen.
inline uint64_t version_of(const Tensor& x) { return x.has_data() ? x.impl().storage->version : 0; }

}  // namespace ebb
