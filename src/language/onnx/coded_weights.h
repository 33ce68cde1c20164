#pragma once

#include "formats/onnx/wire/proto.h"

namespace ebb::language {

/// Has a linked model import the quantised matrices that have no block format as kDecodeRows (see
/// cpu/adapters/coded_matrix.h). Training then holds them at their stored size.
void keep_weights_coded(onnx::ModelProto& model);

}  // namespace ebb::language
