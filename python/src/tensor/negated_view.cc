// `z.conj().imag` is a view in PyTorch, and no view here can negate. So it is a copy, and every write that
// would tell the copy from a view raises.

#include <map>
#include <memory>

#include "bindings.h"
#include "ebb/ops/elementwise.h"
#include "ops/transform.h"

namespace ebb::python {
namespace {

using StoragePtr = std::shared_ptr<detail::Storage>;

/// Makes a storage read-only, until the result and all others for that storage are gone. Needs the GIL.
StoragePtr lock_against_writes(const StoragePtr& storage) {
  static std::map<const detail::Storage*, std::weak_ptr<detail::Storage>> locks;
  std::erase_if(locks, [](const auto& entry) { return entry.second.expired(); });
  if (!storage->writable) return locks[storage.get()].lock();
  storage->writable = false;
  StoragePtr lock(storage.get(), [held = storage](detail::Storage* locked) mutable {
    locked->writable = true;
    held = nullptr;
  });
  locks[storage.get()] = lock;
  return lock;
}

Tensor negated_view(const Tensor& x) {
  Tensor result = neg(x);
  const Tensor& original = physical(x);
  detail::TensorImpl& copy = physical(result).impl();
  if (copy.storage) copy.storage->writable = copy.storage->folded = false;
  if (modes().tracer) {
    // A trace refuses a write through a view, and the use of one whose base has changed.
    copy.base = original.impl().base ? original.impl().base : original.shared_impl();
    copy.revision = copy.base->revision;
  } else if (copy.storage) {
    using Held = std::pair<StoragePtr, StoragePtr>;
    const auto held = std::make_shared<Held>(copy.storage, lock_against_writes(original.impl().storage));
    copy.storage = StoragePtr(held, held->first.get());
  }
  return result;
}

}  // namespace

EBB_BINDINGS(m) { m.def("negated_view", &negated_view); }

}  // namespace ebb::python
