#pragma once

#include <optional>

#include "graph/graph.h"

// Exports that round their activations to integers. An adapter needs the values from before the rounding, and
// training needs a gradient.
namespace ebb::language {

/// A linear layer of a dynamically quantised graph: x is rounded to bytes and multiplied by a matrix of
/// bytes, and the sums are scaled back.
struct IntegerLayer {
  /// Nothing unless the node gives such a layer's result, before any bias.
  static std::optional<IntegerLayer> ending_at(const Node& node);

  Tensor x;
  const Node* product = nullptr;
  Tensors scales = {};  ///< The matrix's own, each with one element or one for each column.
};

/// Rewrites a step whose projections are marked, for training. Activations stay float32, though within the
/// ranges of a static quantisation. Matrices of bytes or halves become blocks, and so keep their size.
void unround_activations(Graph& graph);

}  // namespace ebb::language
