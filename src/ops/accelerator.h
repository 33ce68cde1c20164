#pragma once

#include <string>

#include "ops/backend.h"

// Back ends that are libraries of their own, and how they are found.
namespace ebb {

struct DeviceStatus {
  std::string name;
  int major = 0;  ///< With `minor`, the version of its instruction set.
  int minor = 0;
  int processors = 0;
  int runtime_version = 0;  ///< Of the libraries that it was built with, as they number themselves.
  int dnn_version = 0;
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;
  int64_t allocated_bytes = 0;  ///< In this process's tensors, weights and arenas.
  int64_t peak_bytes = 0;       ///< The most of those since `reset_peak`.
  int64_t reserved_bytes = 0;   ///< Those, and what the allocator keeps for reuse.
  int64_t peak_reserved_bytes = 0;
  int64_t replays = 0;  ///< How often a recording has been run.
};

/// A back end with memory of its own, which other libraries in the process may use too.
class Accelerator : public Backend {
 public:
  virtual DeviceStatus status() const = 0;
  virtual void reset_peak() const = 0;
  /// As `wait`, but it leaves any error for the next `wait` to throw.
  virtual void drain() const noexcept = 0;
  /// The queue of its work, as DLPack names one.
  virtual intptr_t stream_handle() const = 0;

 protected:
  using Backend::Backend;
};

/// The one function that such a library exports, as `ebb_open_accelerator`. Throws if the device cannot be
/// used. `host` and `version` are those of the Ebb that calls it.
using OpenAccelerator = const Accelerator*(const Backend* host, std::string_view version);

/// Loads its library on first use. Throws, and names the cause, if the device cannot be used.
const Accelerator& cuda_backend();
const Backend& backend_for(Device device);

/// "cpu" or "cuda".
std::string_view name_of(Device device);
/// The reverse. It also takes "cuda:0".
Device parse_device(std::string_view name);

}  // namespace ebb
