#pragma once

#include "graph/graph.h"

namespace ebb {

/// What the caller of a graph says of each batch: which tokens its masks hide from all others.
struct GivenSpans {
  size_t data_inputs;  ///< The graph's first inputs, which hold the batch. The others are parameters.
  Tensor spans;        ///< An input: int64 [batch, 3], a TokenSpan for each sequence, from its first token.
  Dim rows;            ///< The tokens in all the spans.
};

/// `pack_tokens` for a graph that will be differentiated, and planned for exactly so many rows. Returns
/// whether anything was packed.
bool pack_given_spans(Graph& graph, const GivenSpans& given);

}  // namespace ebb
