#pragma once

#include <atomic>

#include <cuda_runtime_api.h>

#include "core/shelf.h"
#include "ops/accelerator.h"

namespace ebb::cuda {

/// The device's memory. Blocks are taken and freed in the order of the shared stream, so a tensor may be
/// dropped while kernels that use it are still queued, and its memory serves the next one without a wait.
class Allocator {
 public:
  /// Neither this nor `owner` may ever be destroyed.
  explicit Allocator(const Backend* owner);

  /// Counts against the thread's memory limit, if it has one.
  std::shared_ptr<detail::Storage> allocate(int64_t bytes, Lifetime lifetime);

  /// Fills in the figures of memory.
  void report(DeviceStatus& status) const;
  void reset_peak();

 private:
  struct Block;
  /// Its destructor gives the cached memory back. It waits on a shelf, where `release_memory` finds it.
  struct CacheHandle {
    ~CacheHandle();
    Allocator* allocator;
  };

  void* take(int64_t bytes, cudaMemPool_t pool);
  void give_back(const Block& block) noexcept;
  void empty_cache() noexcept;

  const Backend* owner_;
  cudaMemPool_t caching_pool_;  ///< Keeps what is freed, for tensors.
  cudaMemPool_t
      returning_pool_;  ///< Gives it back, for weights and arenas, and for all under a memory limit.
  std::atomic<int64_t> allocated_ = 0;
  std::atomic<int64_t> peak_ = 0;
  std::atomic<bool> has_handle_ = false;
  Shelf<CacheHandle> handles_;
};

}  // namespace ebb::cuda
