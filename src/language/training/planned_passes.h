#pragma once

#include "language/cached_network.h"
#include "language/training/passes.h"

namespace ebb::language {

/// Passes over all the rows of a batch at once, each planned in one arena. The step's projections are marked.
std::unique_ptr<Passes> make_planned_passes(const CachedStep& step, std::span<const LowRank> parts);

}  // namespace ebb::language
