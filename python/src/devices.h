#pragma once

#include "bindings.h"

namespace ebb::python {

/// Until it is set, no call needs to look at its tensors.
inline bool is_gpu_in_use = false;

/// The CUDA back end, for a caller that is about to put a tensor there.
const Backend* use_gpu();

/// The device on which a call should make its new tensors: the one that its `device` keyword names, or else
/// that of its tensors, or else the one that its caller makes them on. The arguments are those of a
/// vectorcall.
const Backend* device_of_call(PyObject* const* args, size_t count, PyObject* keywords);

}  // namespace ebb::python
