#include "cuda/allocator.h"

#include "core/check.h"
#include "core/meter.h"
#include "core/units.h"
#include "cuda/context.h"
#include "cuda/session.h"

namespace ebb::cuda {
namespace {

/// At each wait, a pool returns to the driver whatever it holds beyond `kept_bytes`.
cudaMemPool_t new_pool(uint64_t kept_bytes) {
  cudaMemPoolProps settings{};
  settings.allocType = cudaMemAllocationTypePinned;
  settings.location.type = cudaMemLocationTypeDevice;
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &settings), "cuda: making a memory pool");
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
        "cuda: setting up a memory pool");
  return pool;
}

int64_t bytes_of(cudaMemPool_t pool, cudaMemPoolAttr what) {
  uint64_t bytes = 0;
  check(cudaMemPoolGetAttribute(pool, what, &bytes), "cuda: reading a memory pool");
  return static_cast<int64_t>(bytes);
}

}  // namespace

struct Allocator::Block : detail::Storage {
  Allocator* allocator;
  cudaMemPool_t pool;
};

Allocator::CacheHandle::~CacheHandle() {
  allocator->has_handle_ = false;
  allocator->empty_cache();
}

Allocator::Allocator(const Backend* owner)
    : owner_(owner), caching_pool_(new_pool(UINT64_MAX)), returning_pool_(new_pool(0)) {}

std::shared_ptr<detail::Storage> Allocator::allocate(int64_t bytes, Lifetime lifetime) {
  const bool is_cached = lifetime == Lifetime::kTensor && !current_meter();
  if (is_cached && !has_handle_.exchange(true))
    handles_.put(std::unique_ptr<CacheHandle>(new CacheHandle{this}));
  const auto destroy = [](detail::Storage* storage) {
    const std::unique_ptr<Block> block(static_cast<Block*>(storage));
    if (block->data) block->allocator->give_back(*block);
  };
  ChargedDeleter deleter{destroy, Charge(bytes)};
  const cudaMemPool_t pool = is_cached ? caching_pool_ : returning_pool_;
  const std::shared_ptr<detail::Storage> storage(new Block{{.bytes = bytes, .device = owner_}, this, pool},
                                                 std::move(deleter));
  storage->data = static_cast<std::byte*>(take(bytes, pool));
  const int64_t now = allocated_ += bytes;
  for (int64_t peak = peak_; peak < now && !peak_.compare_exchange_weak(peak, now);) {
  }
  return storage;
}

void* Allocator::take(int64_t bytes, cudaMemPool_t pool) {
  void* data = nullptr;
  const auto attempt = [&] {
    return cudaMallocFromPoolAsync(&data, std::max<size_t>(bytes, 1), pool, shared_stream());
  };
  cudaError_t status = attempt();
  if (status == cudaErrorMemoryAllocation) {
    empty_cache();
    status = attempt();
  }
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    DeviceStatus memory;
    report(memory);
    throw OutOfMemory(fmt::format(
        "cuda: the GPU is out of memory: {} were asked for, {} of its {} are free, and Ebb holds {}",
        format_bytes(bytes), format_bytes(memory.free_bytes), format_bytes(memory.total_bytes),
        format_bytes(memory.allocated_bytes)));
  }
  check(status, "cuda: allocating");
  return data;
}

// Errors are ignored: the runtime may have been unloaded already, and any other comes again at the next wait.
void Allocator::give_back(const Block& block) noexcept {
  cudaFreeAsync(block.data, shared_stream());
  if (block.pool == returning_pool_) cudaStreamSynchronize(shared_stream());
  allocated_ -= block.bytes;
}

void Allocator::empty_cache() noexcept {
  cudaStreamSynchronize(shared_stream());
  cudaMemPoolTrimTo(caching_pool_, 0);
  cudaGetLastError();
}

void Allocator::report(DeviceStatus& status) const {
  size_t free = 0, total = 0;
  check(cudaMemGetInfo(&free, &total), "cuda: reading the free memory");
  status.free_bytes = static_cast<int64_t>(free);
  status.total_bytes = static_cast<int64_t>(total);
  status.allocated_bytes = allocated_;
  status.peak_bytes = peak_;
  for (const cudaMemPool_t pool : {caching_pool_, returning_pool_}) {
    status.reserved_bytes += bytes_of(pool, cudaMemPoolAttrReservedMemCurrent);
    status.peak_reserved_bytes += bytes_of(pool, cudaMemPoolAttrReservedMemHigh);
  }
}

void Allocator::reset_peak() {
  peak_ = allocated_.load();
  uint64_t zero = 0;
  for (const cudaMemPool_t pool : {caching_pool_, returning_pool_})
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReservedMemHigh, &zero),
          "cuda: resetting a memory pool");
}

}  // namespace ebb::cuda
