#pragma once

#include "cuda/spatial/sweep.h"
#include "ops/spatial/window.h"

namespace ebb::cuda {

/// `input` and `output` are the sizes of whole tensors, and `kernel` has the spatial axes alone.
inline Sweep sweep_of(const Window& window, IntList input, IntList kernel, IntList output) {
  Sweep sweep{input[0]};
  for (int64_t axis = 0; axis < window.axes(); ++axis) {
    sweep.axes[3 - window.axes() + axis] = {Divider(input[axis + 2]),       Divider(output[axis + 2]),
                                            Divider(window.strides[axis]),  kernel[axis],
                                            window.dilations[axis],         window.pads_before[axis].value(),
                                            window.pads_after[axis].value()};
  }
  return sweep;
}

}  // namespace ebb::cuda
