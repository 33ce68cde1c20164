// The memory under a tensor, for ebb/_methods/storage.py and for checkpoints.

#include <algorithm>

#include "bindings.h"
#include "core/check.h"
#include "core/layout.h"
#include "core/untracked.h"
#include "ops/movement/copy.h"

namespace ebb::python {
namespace {

/// A vector of bytes over all the memory of which x is a part.
Tensor memory_of(const Tensor& x) {
  require(x.has_data(), "the tensor has no memory of its own: it is sparse, traced or inside vmap");
  return make_tensor(x.impl().storage, Type{DType::kUInt8, {x.impl().storage->bytes}});
}

/// A new leaf over the memory of which `memory` is a part. The numbers may come from a hostile file.
Tensor place_in(const Tensor& memory, DType dtype, IntList sizes, IntList strides, int64_t byte_offset) {
  const int64_t bytes = memory_of(memory).numel();
  const int64_t item = item_size(dtype);
  const bool is_empty = std::ranges::find(sizes, 0) != sizes.end();
  bool fits = sizes.size() == strides.size() && byte_offset >= 0 && byte_offset % item == 0;
  int64_t room = fits && byte_offset < bytes ? (bytes - byte_offset) / item : 0;  // In elements.
  for (size_t axis = 0; fits && axis < sizes.size(); ++axis) {
    fits = sizes[axis] >= 0 && strides[axis] >= 0;
    if (!fits || is_empty || sizes[axis] == 1) continue;
    fits = strides[axis] <= (room - 1) / (sizes[axis] - 1);
    if (fits) room -= strides[axis] * (sizes[axis] - 1);
  }
  require(fits && (is_empty || room > 0),
          "a {} tensor of shape {} and strides {} at byte {} does not lie within {} bytes", dtype, sizes,
          strides, byte_offset, bytes);
  Ints steps(strides.begin(), strides.end());
  // A stride that is never stepped along may be any number, which later arithmetic could overflow.
  for (size_t axis = 0; axis < steps.size(); ++axis) {
    if (is_empty || sizes[axis] == 1) steps[axis] = std::min(steps[axis], int64_t{1} << 40);
  }
  return make_tensor(memory.impl().storage, Type{dtype, Shape(sizes.begin(), sizes.end())}, std::move(steps),
                     is_empty ? 0 : byte_offset);
}

/// False if nothing but x, and the tensor that it is a view of, holds its memory.
bool has_aliases(const Tensor& x) {
  const detail::TensorImpl& impl = x.impl();
  const int64_t holders = 1 + (impl.base && impl.base->storage == impl.storage);
  return impl.storage != owning_storage(x) || impl.storage.use_count() > holders;
}

/// Copies the memory under x to the start of `memory`. Those of `tensors` that lay in it, and their bases,
/// then lie in the copy.
void move_memory(const Tensor& x, const Tensor& memory, TensorList tensors) {
  const Tensor held = memory_of(x);
  const auto& from = owning_storage(held);
  const auto& to = memory.impl().storage;
  require(memory_of(memory).numel() >= from->bytes, "move_memory: the new memory is too small");
  copy_elements(held, make_tensor(to, type_of(held)));
  to->version = from->version;
  const auto move = [&](const Tensor& each) {
    if (!each || owning_storage(each) != from) return;
    auto& storage = each.impl().storage;
    const uint64_t version = storage->version;
    storage = storage == from ? to : untracked_alias(memory).impl().storage;
    storage->version = version;
  };
  for (const Tensor& each : tensors) {
    move(each);
    if (each) move(Tensor(each.impl().base));
  }
}

}  // namespace

EBB_BINDINGS(m) {
  m.def("memory_of", &memory_of);
  m.def("byte_offset_of", [](const Tensor& x) { return x.impl().byte_offset; });
  m.def("place_in", &place_in);
  m.def("has_aliases", &has_aliases);
  m.def("move_memory", &move_memory);
}

}  // namespace ebb::python
