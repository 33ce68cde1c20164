// A model of the calls that the back end makes to the CUDA runtime. EBB_EMULATED_DEVICES is the number of
// devices, or "nodriver".
#include <cuda_runtime.h>

#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include "cuda/emulator/device.h"
#include "cuda/emulator/rules.h"

using ebb::emulator::device;
using ebb::emulator::expect;
using ebb::emulator::spoils_capture;

struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};

struct CUmemPoolHandle_st {
  uint64_t used = 0;
  uint64_t most_used = 0;
};

namespace {

/// So few that most kernels have more work than blocks.
constexpr int kMultiprocessors = 1;

thread_local cudaStream_t being_captured = nullptr;
thread_local cudaError_t last_error = cudaSuccess;

cudaError_t noted(cudaError_t status) { return status == cudaSuccess ? status : last_error = status; }

// Both are used only while the device is locked.
auto& pool_of = *new std::map<void*, cudaMemPool_t>;
auto& pinned_bytes = *new std::map<const std::byte*, size_t>;

bool is_pinned(const void* address) {
  auto after = pinned_bytes.upper_bound(static_cast<const std::byte*>(address));
  return after != pinned_bytes.begin() && (--after, address < after->first + after->second);
}

}  // namespace

namespace ebb::emulator {

bool spoils_capture() { return being_captured && (being_captured->is_invalidated = true); }

cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> kernel) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  const size_t shared_bytes = config.dynamicSmemBytes;
  expect(grid.y * grid.z * block.y * block.z == 1, "the emulator runs grids and blocks of one axis only");
  expect(grid.x > 0 && grid.x <= INT32_MAX, "a grid has 1 to 2^31 - 1 blocks");
  expect(block.x > 0 && block.x <= kMostThreads, "a block has 1 to 1024 threads");
  expect(shared_bytes <= kMostSharedBytes, "a block has at most 48 KiB of shared memory");
  const auto gpu = device();
  ++gpu->counts["kernels"];
  return noted(gpu->queue(config.stream, [=] { run_grid(grid.x, block.x, shared_bytes, kernel); }));
}

}  // namespace ebb::emulator

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t status) {
  switch (status) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated: return "operation failed due to a previous error during capture";
    default: return "emulated error";
  }
}

cudaError_t cudaGetDeviceCount(int* count) {
  const char* const asked = std::getenv("EBB_EMULATED_DEVICES");
  if (asked && std::string_view(asked) == "nodriver") return noted(cudaErrorInsufficientDriver);
  *count = asked ? std::atoi(asked) : 1;
  return noted(*count > 0 ? cudaSuccess : cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int* number) {
  *number = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*number*/) {
  *properties = {.name = "Emulated GPU", .totalGlobalMem = device()->capacity()};
  properties->major = 8;
  properties->multiProcessorCount = kMultiprocessors;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*number*/) {
  expect(attribute == cudaDevAttrMultiProcessorCount, "the emulator lacks this attribute of a device");
  *value = kMultiprocessors;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto gpu = device();
  *total = gpu->capacity();
  *free = *total - gpu->used();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  if (spoils_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  *data = device()->allocate(bytes);
  return noted(*data ? cudaSuccess : cudaErrorMemoryAllocation);
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* settings) {
  expect(settings->allocType == cudaMemAllocationTypePinned &&
             settings->location.type == cudaMemLocationTypeDevice,
         "a pool has pinned memory of a device");
  *pool = new CUmemPoolHandle_st;
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  if (attribute == cudaMemPoolAttrReleaseThreshold) return cudaSuccess;
  expect(attribute == cudaMemPoolAttrReservedMemHigh && *static_cast<uint64_t*>(value) == 0,
         "a pool's peak can only be reset");
  const auto gpu = device();
  pool->most_used = pool->used;
  return cudaSuccess;
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  const bool is_peak = attribute == cudaMemPoolAttrReservedMemHigh;
  expect(is_peak || attribute == cudaMemPoolAttrReservedMemCurrent,
         "the emulator lacks this attribute of a pool");
  const auto gpu = device();
  *static_cast<uint64_t*>(value) = is_peak ? pool->most_used : pool->used;
  return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t /*pool*/, size_t /*kept_bytes*/) { return cudaSuccess; }

cudaError_t cudaMallocFromPoolAsync(void** data, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  expect(stream && !stream->capture, "a graph would own memory that is allocated while it is captured");
  const auto gpu = device();
  *data = gpu->allocate(bytes);
  if (!*data) return noted(cudaErrorMemoryAllocation);
  pool_of[*data] = pool;
  pool->most_used = std::max(pool->most_used, pool->used += bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  expect(stream && !stream->capture, "a graph cannot free memory that it does not own");
  const auto gpu = device();
  const size_t bytes = gpu->free(data);
  pool_of.extract(data).mapped()->used -= bytes;
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned /*flags*/) {
  if (spoils_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  const auto gpu = device();
  auto* const memory = new std::byte[bytes];
  pinned_bytes[memory] = bytes;
  *data = memory;
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned flags) {
  const auto gpu = device();
  expect(is_pinned(on_host) && flags == 0, "only pinned memory has an address on the device");
  *on_device = on_host;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const auto gpu = device();
  *attributes = {};
  attributes->type = gpu->is_device_address(address) ? cudaMemoryTypeDevice
                     : is_pinned(address)            ? cudaMemoryTypeHost
                                                     : cudaMemoryTypeUnregistered;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  const auto gpu = device();
  gpu->expect_allocated(data, bytes);
  return noted(gpu->queue(stream, [=] { std::memset(data, value, bytes); }));
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  const auto gpu = device();
  const bool sends = kind == cudaMemcpyHostToDevice, receives = kind == cudaMemcpyDeviceToHost;
  expect(gpu->is_device_address(from) != sends && gpu->is_device_address(to) != receives,
         "a copy must go in the direction that it names");
  if (!sends) gpu->expect_allocated(from, bytes);
  if (!receives) gpu->expect_allocated(to, bytes);
  const bool is_pageable = (sends && !is_pinned(from)) || (receives && !is_pinned(to));
  expect(!is_pageable || !stream->capture, "a graph must not hold the address of pageable memory");
  if (sends && is_pageable) {
    const auto staged = std::make_shared<std::string>(static_cast<const char*>(from), bytes);
    return noted(gpu->queue(stream, [=] { std::memcpy(to, staged->data(), bytes); }));
  }
  const cudaError_t status = gpu->queue(stream, [=] { std::memcpy(to, from, bytes); });
  if (is_pageable) gpu->finish();
  return noted(status);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  expect(!stream->capture, "a capture must end before its stream does");
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) {
  if (spoils_capture()) return noted(cudaErrorStreamCaptureUnsupported);
  const auto gpu = device();
  ++gpu->counts["waits"];
  gpu->finish();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  expect(stream && !stream->capture && !being_captured, "captures do not nest");
  stream->capture = new CUgraph_st;
  being_captured = stream;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  expect(std::exchange(being_captured, nullptr) == stream, "a capture must end on the thread that began it");
  *graph = std::exchange(stream->capture, nullptr);
  if (!std::exchange(stream->is_invalidated, false)) return cudaSuccess;
  delete std::exchange(*graph, nullptr);
  return noted(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return noted(device()->queue(stream, [graph = executable->graph] {
    for (const auto& node : graph->nodes) node();
  }));
}
