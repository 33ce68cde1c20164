#pragma once

#include "ops/interceptor.h"

// Which device a tensor is on, and moving it. As in `Storage::device`, a device is its back end, and null is
// the host.
namespace ebb {

/// Looks through vmap. Null also for a tensor that has no elements.
const Backend* device_holding(const Tensor& x);

/// A differentiable copy of x on that device, or x itself if it is there already. A trace has no devices: its
/// plan runs on one.
Tensor move_to(const Tensor& x, const Backend* device);
/// The elements of x, row-major and in the host's memory, for code that reads them through `bytes`.
Tensor readable_on_host(const Tensor& x);

/// An uninitialised tensor. `strides` must be dense, or empty for row-major.
Tensor allocate_on(const Backend* device, Type type, Ints strides = {});

/// Where new tensors are made: see `Modes::device`.
inline const Backend* creation_device() { return modes().tracer ? nullptr : modes().device; }

/// While it lives, `zeros`, `arange`, `rand` and the like make their results on the device of x. A function
/// that is composed of operators needs one if it makes such tensors. Decompositions and gradient rules are
/// given one.
class [[nodiscard]] OnDeviceOf : ScopedValue<const Backend*> {
 public:
  explicit OnDeviceOf(const Tensor& x) : ScopedValue(modes().device, device_holding(x)) {}
};

}  // namespace ebb
