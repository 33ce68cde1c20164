#include <cudnn_version.h>

#include "core/check.h"
#include "cuda/allocator.h"
#include "cuda/constants.h"
#include "cuda/context.h"
#include "cuda/kernels.h"
#include "cuda/session.h"
#include "cuda/transfers.h"
#include "ops/accelerator.h"
#include "ops/sizes.h"

namespace ebb::cuda {
namespace {

/// The sizes are fixed in a plan, and travel as the arguments of kernels, so that a graph can hold them.
void write_sizes(const Call& call) {
  int64_t position = 0;
  for (const Dim& size : call.attrs.as<SizesAttrs>().values) {
    int64_t value = size.value();
    fill_on_device(Tensor::borrow(&value, DType::kInt64, {}), make_view(call.out[0], {}, {{}, position++}));
  }
}

constexpr NamedKernel kOwnKernels[] = {{"sizes", {.run = write_sizes}}};

std::vector<KernelTable> all_tables() {
  std::vector<KernelTable> tables = kernel_tables();
  tables.emplace_back(kOwnKernels);
  return tables;
}

class CudaBackend final : public Accelerator {
 public:
  CudaBackend() : Accelerator("cuda", all_tables()) {}

  std::shared_ptr<detail::Storage> allocate(int64_t bytes, Lifetime lifetime) const override {
    return allocator_.allocate(bytes, lifetime);
  }

  void copy(const Tensor& source, const Tensor& destination) const override {
    if (destination.numel() == 0) return;
    if (!holds(source)) return upload(source, destination);
    if (!holds(destination)) return download(source, destination);
    copy_on_device(source, destination);
  }

  void wait() const override { synchronize(); }
  std::function<void()> record(FunctionRef<void()> queue) const override { return capture(queue); }

  void lower(Graph& graph, const LoadOptions& options) const override {
    cuda::lower(graph, options.precision);
    keep_constants_on_device(graph);
  }

  void lower_step(Graph& graph) const override {
    cuda::lower_step(graph);
    keep_constants_on_device(graph);
  }

  // About an A100 in float32: 20 TFLOP/s, 1.5 TB/s, and 3 µs for the smallest kernel.
  Timing timing() const override { return {.call = 3000, .per_flop = 1 / 20e3, .per_byte = 1 / 1.5e3}; }

  DeviceStatus status() const override {
    const cudaDeviceProp& device = properties();
    DeviceStatus status{device.name,    device.major, device.minor, device.multiProcessorCount,
                        CUDART_VERSION, CUDNN_VERSION};
    allocator_.report(status);
    status.replays = graph_launches();
    return status;
  }
  void reset_peak() const override { allocator_.reset_peak(); }
  void drain() const noexcept override { cudaStreamSynchronize(shared_stream()); }
  intptr_t stream_handle() const override { return reinterpret_cast<intptr_t>(shared_stream()); }

 private:
  mutable Allocator allocator_{this};
};

}  // namespace
}  // namespace ebb::cuda

extern "C" [[gnu::visibility("default")]] ebb::OpenAccelerator ebb_open_accelerator;

const ebb::Accelerator* ebb_open_accelerator(const ebb::Backend* host, std::string_view version) {
  using namespace ebb;
  require(version == EBB_VERSION, "cuda: the back end is from Ebb {}, and this is Ebb {}", EBB_VERSION,
          version);
  require(host == &cpu_backend(),
          "cuda: this process has two copies of Ebb, and the other uses the back end");
  cuda::properties();
  static const Accelerator* const backend = new cuda::CudaBackend;  // Tensors may outlive static destructors.
  return backend;
}
