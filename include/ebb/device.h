#pragma once

#include "ebb/tensor.h"

#pragma GCC visibility push(default)

// Tensors on a GPU: see docs/cuda.md. Whatever needs a device that cannot be used throws, and says why.
namespace ebb {

/// Whether this build has the device's back end, and this machine its driver and its hardware.
bool is_available(Device device);

Device device_of(const Tensor& x);
/// x itself if it is there already, and otherwise a differentiable copy.
Tensor to_device(const Tensor& x, Device device);

/// Operators on a GPU return before their work is done. This waits for it, and throws if it has met bad
/// input, such as an index out of range. So does reading a tensor's elements.
void synchronize(Device device);

}  // namespace ebb

#pragma GCC visibility pop
