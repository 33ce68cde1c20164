#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "cuda/fault.h"

// What kernels need from the back end that runs them.
namespace ebb::cuda {

/// The stream that this thread's work goes to. It may be capturing a graph.
cudaStream_t stream();

/// Throws an Error that names `what` and the cause, unless `status` is a success.
void check(cudaError_t status, std::string_view what);

/// Where kernels report bad input, as an address of the device.
Fault* fault_record();

/// Waits for the stream. If a kernel has reported a fault, clears the record and throws.
void synchronize();

}  // namespace ebb::cuda
