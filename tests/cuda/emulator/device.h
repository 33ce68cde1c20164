#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace ebb::emulator {

using Work = std::function<void()>;

}  // namespace ebb::emulator

struct CUgraph_st {
  std::vector<ebb::emulator::Work> nodes;
};

struct CUstream_st {
  CUgraph_st* capture = nullptr;  ///< What is being captured, if anything.
  bool is_invalidated = false;
};

namespace ebb::emulator {

/// The memory and the queue of the emulated GPU.
///
/// Work runs as late as it may, when the host waits, so that a missing wait shows. At all other times the
/// memory is protected, and host code that touches it crashes. New and freed memory holds NaN, and each
/// allocation lies between margins that must stay as they are.
class Device {
 public:
  /// The only one, which is locked while this lives.
  class Access {
   public:
    Access();
    Device* operator->() const { return device_; }

   private:
    Device* device_;
    std::lock_guard<std::mutex> lock_;
  };

  /// EBB_EMULATED_MEMORY, in bytes.
  size_t capacity() const { return capacity_; }
  size_t used() const { return used_; }
  /// Null if there is no room.
  void* allocate(size_t bytes);
  /// Gives its size. The addresses can serve again once the work before this has run.
  size_t free(void* data);
  bool is_device_address(const void* address) const;
  /// Checks that the bytes lie within one allocation.
  void expect_allocated(const void* data, size_t bytes) const;

  /// All streams share one queue, which is one of the orders that they allow.
  cudaError_t queue(cudaStream_t stream, Work work);
  void finish();

  /// How often things have happened, for tests to ask.
  std::map<std::string, int64_t> counts;

 private:
  struct Block {
    size_t bytes;
    bool is_freed = false;
  };

  Device();

  std::mutex mutex_;
  size_t capacity_;
  size_t used_ = 0;
  std::byte* memory_;
  std::map<std::byte*, Block> blocks_;
  std::vector<Work> pending_;
};

inline Device::Access device() { return {}; }

/// Whether this thread is capturing a graph. If so, the capture is spoilt, as by any call that waits or
/// allocates.
bool spoils_capture();

/// Rounds to so many bits after the binary point, as tensor cores do to their operands.
float rounded(float x, int fraction_bits);

}  // namespace ebb::emulator
