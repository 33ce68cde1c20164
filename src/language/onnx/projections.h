#pragma once

#include "language/onnx/exported_step.h"

namespace ebb::language {

/// Marks the embedding, and each product with a constant matrix, as a projection (see adapter/projection.h).
/// Its module follows from the node's name, as optimum and ONNX Runtime GenAI write those. One without such a
/// name is numbered.
void mark_projections(ExportedStep& step, std::string_view architecture);

}  // namespace ebb::language
