#pragma once

#include <cuda_runtime_api.h>

#include <functional>

#include "core/function_ref.h"

// The process's use of its GPU. All threads share one stream, so work happens in the order in which it was
// asked for, and a tensor can pass between threads as freely as one on the host.
namespace ebb::cuda {

/// Finds the device on the first call. Throws, and names the cause, if there is none that can be used.
const cudaDeviceProp& properties();

/// The stream that all threads share. Unlike `stream()`, it never captures.
cudaStream_t shared_stream();

/// Backend::record, as a CUDA graph.
std::function<void()> capture(FunctionRef<void()> queue);
/// How often such a graph has been launched.
int64_t graph_launches();

}  // namespace ebb::cuda
