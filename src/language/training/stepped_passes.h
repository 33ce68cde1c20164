#pragma once

#include "language/onnx/exported_step.h"
#include "language/training/passes.h"

namespace ebb::language {

/// Passes over one text, a token at a time, for a graph that allows nothing faster. The step has the form
/// kAsWritten, and its projections are marked.
///
/// Forward keeps only the cache, whose start is every token's past. Backward goes through the tokens in
/// reverse, computes each again, and turns the gradient of its presents into that of its pasts. Operators run
/// eagerly, so branches and sizes may depend on values.
std::unique_ptr<Passes> make_stepped_passes(ExportedStep step, std::span<const LowRank> parts);

}  // namespace ebb::language
