#include "cuda/transfers.h"

#include <mutex>
#include <vector>

#include "core/overlap.h"
#include "cuda/context.h"
#include "cuda/kernels.h"
#include "ops/backend.h"

namespace ebb::cuda {
namespace {

/// The bus moves only plain bytes. Anything else is gathered or converted in these two buffers, a piece at a
/// time.
class Staging {
 public:
  static constexpr int64_t kElements = 1 << 19;

  static Staging& instance() {
    static Staging* const staging = new Staging;
    return *staging;
  }

  Tensor on_host(DType dtype, IntList sizes) { return Tensor::borrow(on_host_.data(), dtype, sizes); }
  /// A row-major stand-in for x, or x itself if it is row-major.
  Tensor on_device(const Tensor& x) const {
    if (x.is_contiguous()) return x;
    Tensor staged = Tensor::borrow(on_device_, x.dtype(), x.sizes());
    staged.impl().storage->device = x.impl().storage->device;
    return staged;
  }

  /// Held while a piece is queued. The stream's order then keeps the next from overwriting it.
  std::mutex mutex;

 private:
  Staging() {
    check(cudaMalloc(&on_device_, kElements * sizeof(double)), "cuda: making a buffer for copies");
  }

  std::vector<double> on_host_ = std::vector<double>(kElements);
  void* on_device_ = nullptr;
};

bool is_same_bytes(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && same_layout(a, b) && is_dense(a);
}

void send(const Tensor& source, const Tensor& destination) {
  check(
      cudaMemcpyAsync(destination.bytes(), source.bytes(), source.nbytes(), cudaMemcpyHostToDevice, stream()),
      "cuda: copying to the GPU");
  // Ordinary memory has been read by now. Memory that another library has pinned is read later.
  cudaPointerAttributes kind{};
  check(cudaPointerGetAttributes(&kind, source.bytes()), "cuda: copying to the GPU");
  if (kind.type != cudaMemoryTypeUnregistered) synchronize();
}

void receive(const Tensor& source, const Tensor& destination) {
  check(
      cudaMemcpyAsync(destination.bytes(), source.bytes(), source.nbytes(), cudaMemcpyDeviceToHost, stream()),
      "cuda: copying from the GPU");
  synchronize();
}

Tensor broadcast_to(const Tensor& x, const Tensor& like) {
  Ints strides(like.rank(), 0);
  for (int64_t axis = 1; axis <= std::min(x.rank(), like.rank()); ++axis) {
    if (x.size(-axis) > 1) strides[like.rank() - axis] = x.stride(-axis);
  }
  return make_view(x, like.shape(), {strides});
}

/// Halves two tensors of one shape along their outermost axis until the pieces fit the staging buffers.
void in_pieces(const Tensor& source, const Tensor& destination,
               FunctionRef<void(Staging&, const Tensor& from, const Tensor& to)> copy) {
  if (destination.numel() <= Staging::kElements) {
    Staging& staging = Staging::instance();
    const std::lock_guard lock(staging.mutex);
    return copy(staging, source, destination);
  }
  int64_t axis = 0;
  while (destination.size(axis) == 1) ++axis;
  const int64_t size = destination.size(axis);
  for (const auto& [first, last] : {std::pair<int64_t, int64_t>(0, size / 2), {size / 2, size}}) {
    const auto part = [&](const Tensor& x) {
      return make_view(x, x.shape().with(axis, last - first), {x.strides(), first * x.stride(axis)});
    };
    in_pieces(part(source), part(destination), copy);
  }
}

}  // namespace

void upload(const Tensor& source, const Tensor& destination) {
  if (element_range(source.sizes(), source.strides()) == std::pair<int64_t, int64_t>(0, 1))
    return fill_on_device(make_view(source, {}, {}), destination);
  if (is_same_bytes(source, destination)) return send(source, destination);
  in_pieces(broadcast_to(source, destination), destination,
            [](Staging& staging, const Tensor& from, const Tensor& to) {
              const Tensor on_host = staging.on_host(to.dtype(), to.sizes());
              const Tensor on_device = staging.on_device(to);
              cpu_backend().copy(from, on_host);
              send(on_host, on_device);
              if (!on_device.is_same(to)) copy_on_device(on_device, to);
            });
}

void download(const Tensor& source, const Tensor& destination) {
  if (is_same_bytes(source, destination)) return receive(source, destination);
  in_pieces(broadcast_to(source, destination), destination,
            [](Staging& staging, const Tensor& from, const Tensor& to) {
              const Tensor on_host = staging.on_host(from.dtype(), from.sizes());
              const Tensor on_device = staging.on_device(from);
              if (!on_device.is_same(from)) copy_on_device(from, on_device);
              receive(on_device, on_host);
              cpu_backend().copy(on_host, to);
            });
}

}  // namespace ebb::cuda
