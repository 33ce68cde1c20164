#include "ops/device.h"

#include "ebb/ops/movement.h"
#include "ops/backend.h"
#include "ops/eager_layout.h"
#include "ops/movement/copy.h"
#include "ops/rules.h"
#include "ops/transform.h"

namespace ebb {
namespace {

struct TransferAttrs {
  const Backend* device;
};

Tensors transfer(Operands in, const Attributes& attrs) {
  const Tensor copy = allocate_on(attrs.as<TransferAttrs>().device, type_of(in[0]), preserved_strides(in[0]));
  copy_elements(in[0], copy);
  return {copy};
}

/// `dynamic`, since no kernel can choose where its output lies. Backward brings every gradient to the device
/// of its tensor, so the rule has nothing to do.
constexpr Operator kTransfer{.name = "to_device",
                             .shape = same_type,
                             .cost = traffic,
                             .kernel = {.on_devices = true},
                             .dynamic = transfer,
                             .gradient = [](const Backward& backward) { return Tensors{backward.grads[0]}; },
                             .batch = same_call};

}  // namespace

const Backend* device_holding(const Tensor& x) {
  if (!x) return nullptr;
  const Tensor& stored = x.has_data() ? x : physical(x);
  return stored.has_data() ? stored.impl().storage->device : nullptr;
}

Tensor move_to(const Tensor& x, const Backend* device) {
  if (device_holding(x) == device || !x || !physical(x).has_data() || modes().tracer) return x;
  return apply(kTransfer, {x}, TransferAttrs{device});
}

Tensor readable_on_host(const Tensor& x) {
  if (x.is_contiguous() && !device_holding(x)) return x;
  const Tensor copy = allocate_tensor(type_of(x));
  copy_elements(x, copy);
  return copy;
}

Tensor allocate_on(const Backend* device, Type type, Ints strides) {
  return device ? device->allocate_tensor(std::move(type), std::move(strides))
                : allocate_tensor(std::move(type), std::move(strides));
}

}  // namespace ebb
