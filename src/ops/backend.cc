#include "ops/backend.h"

#include "core/check.h"
#include "ops/movement/copy.h"

namespace ebb {

Backend::Backend(std::string_view name, List<KernelTable> tables, bool is_host)
    : name_(name), device_(is_host ? nullptr : this) {
  size_t count = 0;
  for (const KernelTable& table : tables) {
    for (const NamedKernel& row : table) {
      require(++count < slots_.size(), "{} has too many kernels", name);
      Slot& slot = slots_[slot_for(hash_name(row.name))];
      require(!slot.kernel, "{} has two kernels for {}", name, row.name);
      slot = {hash_name(row.name), &row.kernel};
    }
  }
}

size_t Backend::slot_for(uint64_t hash) const {
  size_t index = hash % slots_.size();
  while (slots_[index].kernel && slots_[index].hash != hash) index = (index + 1) % slots_.size();
  return index;
}

const Kernel& Backend::kernel_for(const Operator& op) const {
  if (op.kernel.run && !device_) return op.kernel;
  constexpr uint64_t kElementwiseHash = hash_name(kAnyElementwise);
  const Kernel* kernel = slots_[slot_for(op.name_hash)].kernel;
  if (!kernel && op.function) kernel = slots_[slot_for(kElementwiseHash)].kernel;
  static constexpr Kernel kMissing;
  return kernel ? *kernel : !device_ || op.kernel.on_devices ? op.kernel : kMissing;
}

Decomposition Backend::decomposition_for(const Operator& op) const {
  const Kernel& kernel = kernel_for(op);
  if (kernel.run || op.view || (op.dynamic && (!device_ || kernel.on_devices))) return nullptr;
  require(kernel.decompose || op.decompose, "{}: the {} back end has no kernel for it", op.name, name_);
  return kernel.decompose ? kernel.decompose : op.decompose;
}

Tensor Backend::allocate_tensor(Type type, Ints strides) const {
  Tensor result = make_tensor(nullptr, std::move(type), std::move(strides));
  result.impl().storage = allocate(result.impl().numel * item_size(result.dtype()), Lifetime::kTensor);
  return result;
}

const Backend& backend_of(Operands operands) {
  const Backend* found = nullptr;
  for (const Tensor& x : operands) {
    const Backend* device = x.has_data() ? x.impl().storage->device : nullptr;
    if (!device) continue;
    if (found && found != device)
      fail("expected tensors on one device, found {} and {}", found->name(), device->name());
    found = device;
  }
  return found ? *found : cpu_backend();
}

void write_from_host(const Tensor& out, FunctionRef<void(const Tensor&)> fill) {
  if (!out.impl().storage->device) return fill(out);
  const Tensor on_host = allocate_tensor(type_of(out));
  fill(on_host);
  copy_elements(on_host, out);
}

}  // namespace ebb
