#pragma once

#include "cpu/products/panel.h"

namespace ebb::kernels {

/// Runs one chain of a small product on the float32 micro-kernel, on this thread. `b` may have any strides
/// and width. The buffer has room for `panel_width()` floats for each step, in case a panel has to be packed.
void multiply_unpacked(PanelProduct p, Matrix b, float* buffer);

}  // namespace ebb::kernels
