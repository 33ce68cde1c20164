#pragma once

#include "language/cached_network.h"
#include "language/onnx/exported_step.h"

namespace ebb::language {

/// Rewrites a step so that it takes many samples, each with a position of its own and with its past in a
/// KeyValueCache. Throws MustRunAsWritten if anything is left that reads a past or its length. Adds to `info`
/// what it learns of attention.
CachedStep cache_in_place(ExportedStep step, int64_t context, NetworkInfo& info);

}  // namespace ebb::language
