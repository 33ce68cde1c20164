#include "ops/accelerator.h"

#include "core/check.h"
#include "ebb/device.h"
#include "ebb/system.h"
#include "ops/device.h"
#include "platform/once.h"
#include "platform/shared_library.h"

namespace ebb {

const Accelerator& cuda_backend() {
  return *once([] {
    std::string error;
    void* library = open_plugin("libebb-cuda.so", error);
    void* open = library ? find_symbol(library, "ebb_open_accelerator") : nullptr;
    require(open,
            "cuda: the back end cannot be loaded; it needs a build with -DEBB_CUDA=ON, cuBLAS and cuDNN ({})",
            printable(error));
    return reinterpret_cast<OpenAccelerator*>(open)(&cpu_backend(), version());
  });
}

const Backend& backend_for(Device device) { return device == Device::kCuda ? cuda_backend() : cpu_backend(); }

std::string_view name_of(Device device) { return device == Device::kCuda ? "cuda" : "cpu"; }

Device parse_device(std::string_view name) {
  if (name == "cpu") return Device::kCpu;
  if (name == "cuda" || name == "cuda:0") return Device::kCuda;
  fail("device: expected cpu or cuda, found {}{}", quote(name),
       name.starts_with("cuda:") ? ". A process uses one GPU, which CUDA_VISIBLE_DEVICES chooses" : "");
}

bool is_available(Device device) try {
  backend_for(device);
  return true;
} catch (const Error&) {
  return false;
}

Device device_of(const Tensor& x) { return device_holding(x) ? Device::kCuda : Device::kCpu; }

Tensor to_device(const Tensor& x, Device device) { return move_to(x, backend_for(device).device()); }

void synchronize(Device device) { backend_for(device).wait(); }

}  // namespace ebb
