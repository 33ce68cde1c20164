#include "cuda/session.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "core/check.h"
#include "cuda/context.h"
#include "cuda/kernels.h"
#include "ops/interceptor.h"

namespace ebb::cuda {
namespace {

constexpr int kOldestMajor = 8;

cudaDeviceProp find_device() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  cudaGetLastError();
  require(status != cudaErrorInsufficientDriver && status != cudaErrorStubLibrary,
          "cuda: there is no NVIDIA driver, or it is too old for CUDA {}", CUDART_VERSION / 1000);
  require(status != cudaErrorNoDevice && (status != cudaSuccess || count > 0),
          "cuda: there is no CUDA device, or CUDA_VISIBLE_DEVICES hides it");
  check(status, "cuda: looking for a device");
  cudaDeviceProp device{};
  check(cudaGetDeviceProperties(&device, 0), "cuda: reading the device's properties");
  require(device.major >= kOldestMajor,
          "cuda: the {} has compute capability {}.{}, and Ebb needs {}.0 or later", printable(device.name),
          device.major, device.minor, kOldestMajor);
  return device;
}

cudaStream_t new_stream() {
  cudaStream_t made = nullptr;
  check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "cuda: making a stream");
  return made;
}

/// A Fault in memory that both sides can reach. Such memory is slow to get and to free, so it is reused.
class FaultSlot {
 public:
  FaultSlot() {
    Spares& spares = all_spares();
    const std::lock_guard lock(spares.mutex);
    if (spares.slots.empty()) add_page(spares);
    std::tie(on_host_, on_device_) = spares.slots.back();
    spares.slots.pop_back();
    *on_host_ = {};
  }
  FaultSlot(const FaultSlot&) = delete;
  ~FaultSlot() {
    Spares& spares = all_spares();
    const std::lock_guard lock(spares.mutex);
    spares.slots.emplace_back(on_host_, on_device_);
  }

  Fault* on_device() const { return on_device_; }
  /// The kernels that may write it must have ended.
  Fault take() { return std::exchange(*on_host_, {}); }

 private:
  struct Spares {
    std::mutex mutex;
    std::vector<std::pair<Fault*, Fault*>> slots;
    size_t made = 0;
  };

  static Spares& all_spares() {
    static Spares* const spares = new Spares;  // Never destroyed: threads may outlive static destructors.
    return *spares;
  }

  static void add_page(Spares& spares) {
    constexpr size_t kSlots = 128;
    spares.slots.reserve(spares.made += kSlots);  // So that giving one back never allocates.
    void* on_host = nullptr;
    void* on_device = nullptr;
    check(cudaHostAlloc(&on_host, kSlots * sizeof(Fault), cudaHostAllocMapped), "cuda: pinning memory");
    check(cudaHostGetDevicePointer(&on_device, on_host, 0), "cuda: mapping memory");
    for (size_t i = 0; i < kSlots; ++i)
      spares.slots.emplace_back(static_cast<Fault*>(on_host) + i, static_cast<Fault*>(on_device) + i);
  }

  Fault* on_host_;
  Fault* on_device_;
};

/// Each thread and each graph has a slot of its own, so that bad input fails the caller who gave it.
struct ThreadState {
  ~ThreadState() {
    if (own) cudaStreamSynchronize(shared_stream());  // Until then a kernel may still write the slot.
  }

  std::unique_ptr<FaultSlot> own;
  std::vector<std::shared_ptr<FaultSlot>> replayed;  ///< Of the graphs launched since the last wait.
  cudaStream_t capturing = nullptr;
  FaultSlot* of_capture = nullptr;
};
thread_local ThreadState this_thread;

std::atomic<int64_t> launches = 0;

/// Null if something in `queue` cannot be captured.
cudaGraph_t capture_on(cudaStream_t side, FaultSlot& faults, FunctionRef<void()> queue) {
  check(cudaStreamBeginCapture(side, cudaStreamCaptureModeThreadLocal), "cuda: starting a graph");
  const ScopedValue redirected(this_thread.capturing, side);
  const ScopedValue reporting(this_thread.of_capture, &faults);
  bool is_whole = true;
  try {
    queue();
  } catch (const std::exception&) {
    is_whole = false;
  }
  cudaGraph_t graph = nullptr;
  if (cudaStreamEndCapture(side, &graph) == cudaSuccess && is_whole) return graph;
  if (graph) cudaGraphDestroy(graph);
  cudaGetLastError();
  return nullptr;
}

}  // namespace

const cudaDeviceProp& properties() {
  static const cudaDeviceProp device = find_device();
  return device;
}

cudaStream_t shared_stream() {
  static const cudaStream_t shared = new_stream();
  return shared;
}

cudaStream_t stream() { return this_thread.capturing ? this_thread.capturing : shared_stream(); }

void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Otherwise the next launch would seem to have failed too.
  if (status == cudaErrorMemoryAllocation)
    throw OutOfMemory(fmt::format("{}: the GPU is out of memory", what));
  fail("{}: {}{}", what, cudaGetErrorString(status),
       status == cudaErrorInitializationError ? ". A process that was forked cannot use its parent's GPU"
                                              : "");
}

Fault* fault_record() {
  if (this_thread.of_capture) return this_thread.of_capture->on_device();
  if (!this_thread.own) this_thread.own = std::make_unique<FaultSlot>();
  return this_thread.own->on_device();
}

void synchronize() {
  check(cudaStreamSynchronize(stream()), "cuda: waiting for the GPU");
  Fault first = this_thread.own ? this_thread.own->take() : Fault();
  for (const auto& slot : this_thread.replayed) {
    if (const Fault fault = slot->take(); first.kind == Fault::kNone) first = fault;
  }
  this_thread.replayed.clear();
  if (first.kind != Fault::kNone) throw_fault(first);
}

// A failure here is not reported: the steps then run one by one, and any real error comes again.
std::function<void()> capture(FunctionRef<void()> queue) {
  prepare_libraries();
  const auto faults = std::make_shared<FaultSlot>();
  const std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)> side(new_stream(), cudaStreamDestroy);
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> graph(capture_on(side.get(), *faults, queue),
                                                                       cudaGraphDestroy);
  cudaGraphExec_t made = nullptr;
  if (!graph || cudaGraphInstantiate(&made, graph.get(), 0) != cudaSuccess) {
    cudaGetLastError();
    return {};
  }
  return [faults, executable = std::shared_ptr<CUgraphExec_st>(made, cudaGraphExecDestroy)] {
    this_thread.replayed.push_back(faults);
    check(cudaGraphLaunch(executable.get(), shared_stream()), "cuda: launching a graph");
    ++launches;
  };
}

int64_t graph_launches() { return launches; }

}  // namespace ebb::cuda
