#pragma once

#include "formats/onnx/source.h"

namespace ebb::onnx {

/// The initializers of a linked graph that look like learned weights, in the file's order.
///
/// ONNX does not mark them, so they are told by their use: filters, matrices, biases, the parameters of
/// norms, tables and tokens. Scalars, running statistics, masks and the frequencies of position codes are
/// left out.
std::vector<const TensorProto*> find_trainable(const GraphProto& graph, const Source& source);

}  // namespace ebb::onnx
