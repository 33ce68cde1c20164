#include "analysis/device_machine.h"

#include "core/meter.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/products.h"
#include "ops/execute.h"
#include "ops/interceptor.h"
#include "ops/movement/copy.h"
#include "platform/clock.h"
#include "platform/once.h"

namespace ebb {
namespace {

constexpr double kLongEnough = 2e-3;

/// The time of one call among several that are queued together. The first is not counted.
double seconds_for(const Backend& device, int calls, FunctionRef<void()> call) {
  call();
  device.wait();
  const Stopwatch watch;
  for (int i = 0; i < calls; ++i) call();
  device.wait();
  return watch.seconds() / calls;
}

/// Doubles the side of three matrices until `work` on them takes long enough to time, or they would pass
/// `room` bytes. Returns that side and that time.
std::pair<double, double> time_on_matrices(const Backend& device, int64_t room,
                                           FunctionRef<void(const Tensor&, const Tensor&)> work) {
  for (int64_t side = 32;; side *= 2) {
    const Tensor a = zeros({side, side}), b = zeros({side, side});
    const double seconds = seconds_for(device, 4, [&] { work(a, b); });
    if (seconds > kLongEnough || 4 * 3 * a.nbytes() > room) return {static_cast<double>(side), seconds};
  }
}

Machine measure_device(const Backend& device, int64_t room) {
  const ScopedValue eager(modes(), Modes{.grad_enabled = false, .device = &device});
  const ScopedValue unwatched(kernel_observer(), nullptr);
  Machine machine;
  const auto [side, product_seconds] =
      time_on_matrices(device, room, [](const Tensor& a, const Tensor& b) { matmul(a, b); });
  machine.core_flops_per_second = 2 * side * side * side / product_seconds;
  const auto [length, copy_seconds] =
      time_on_matrices(device, room, [](const Tensor& a, const Tensor& b) { copy_elements(a, b); });
  machine.shared_bytes_per_second = 2 * sizeof(float) * length * length / copy_seconds;
  machine.core_bytes_per_second.fill(machine.shared_bytes_per_second);
  const Tensor from = zeros({1}), to = zeros({1});
  machine.call_seconds = seconds_for(device, 32, [&] { copy_elements(from, to); });
  return machine;
}

}  // namespace

Machine machine_behind(const Backend& backend) {
  if (!backend.device()) return this_machine();
  constexpr int64_t kUsualRoom = 256 << 20;
  // Small matrices understate the limits, so figures from within a memory limit are not kept. Half of the
  // room is left for scratch.
  if (Meter* meter = current_meter()) return measure_device(backend, std::min(meter->room() / 2, kUsualRoom));
  return once([&] { return measure_device(backend, kUsualRoom); });
}

}  // namespace ebb
