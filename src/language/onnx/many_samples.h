#pragma once

#include "language/onnx/exported_step.h"

namespace ebb::language {

/// From the graph of one sample, whose attention is cached already, that of any number. Its inputs are
/// `inputs`, and they and its one output have kSamplesSymbol in place of their first size, which was 1.
/// Throws MustRunAsWritten if an operator has no batching rule.
Graph for_many_samples(const Graph& graph, TensorList inputs);

}  // namespace ebb::language
