#pragma once

#include "language/training/passes.h"

namespace ebb::language {

/// Turns the graph of a CachedStep, with its projections marked, into that of a training pass over packed
/// texts.
///
/// Its inputs are the step's, then the int64 labels of the wanted rows, a weight for their summed loss, and
/// the parameters. Its first output is the weighted loss. The others come from nodes that call `receive`.
Graph trace_loss(const Graph& step, std::span<const LowRank> parts, const ReceiveGradient& receive);

}  // namespace ebb::language
