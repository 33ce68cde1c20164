#pragma once

#include "graph/graph.h"

namespace ebb::onnx_export {

/// ONNX has no bags, segments or 8-bit rows. This writes them with operators that it has.
void spell_out_embeddings(Graph& graph);

}  // namespace ebb::onnx_export
