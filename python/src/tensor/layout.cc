// What ebb/_layout.py needs for `memory_format=`, and for copies that keep strides and sharing.

#include "core/layout.h"

#include <algorithm>

#include "autograd/tape.h"
#include "autograd/views.h"
#include "bindings.h"
#include "core/check.h"
#include "core/overlap.h"
#include "core/untracked.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/movement.h"
#include "ops/apply.h"
#include "ops/device.h"
#include "ops/eager_layout.h"
#include "ops/movement/copy.h"
#include "ops/transform.h"

namespace ebb::python {
namespace {

/// A tensor of bytes that copies all the memory of which x is a part.
Tensor copy_memory(const Tensor& x) {
  const Type type{DType::kUInt8, {x.impl().storage->bytes}};
  Tensor copy = allocate_on(device_holding(x), type);
  copy_elements(make_tensor(x.impl().storage, type), copy);
  return copy;
}

Tensor copy_with_strides(const Tensor& x, DType dtype, IntList strides) {
  require(std::ssize(strides) == x.rank(), "strides {} do not match the shape {}", strides, x.shape());
  require(is_dense(make_view(x, x.shape(), {strides})), "strides {} are not dense for the shape {}", strides,
          x.shape());
  return apply(kCopy, {x}, CopyAttrs{.dtype = dtype, .strides = strides});
}

/// The strides may leave gaps or repeat elements, as those of a slice or an expansion do.
Tensor zeros_with_strides(IntList sizes, IntList strides, DType dtype) {
  require(strides.size() == sizes.size() && std::ranges::all_of(strides, [](int64_t s) { return s >= 0; }),
          "strides {} do not suit the shape {}", strides, sizes);
  const Tensor memory = zeros({element_range(sizes, strides).second}, dtype);
  return make_tensor(memory.impl().storage, Type{dtype, Shape(sizes.begin(), sizes.end())}, strides);
}

/// For a call that eagerly gives either x or a copy, depending on strides. A trace has none, so it gets a
/// view: a write that would show the difference then raises.
Tensor same_or_copy(const Tensor& x) {
  if (!modes().tracer || x.has_data() || wrapper_of(x)) return x;
  return x.requires_grad() && modes().grad_enabled ? autograd::passed_through(x) : autograd::whole_view(x);
}

}  // namespace

EBB_BINDINGS(m) {
  m.def("contiguous", [](const Tensor& x) { return same_or_copy(contiguous(x)); }, "input"_a);
  m.def("same_or_copy", &same_or_copy);
  m.def("has_layout", &has_layout);
  m.def("is_row_major",
        [](const Tensor& x) { return !physical(x).has_data() || physical(x).is_contiguous(); });
  m.def("is_channels_last", [](const Tensor& x) { return x.has_data() && is_channels_last(x); });
  m.def("suggests_channels_last",
        [](const Tensor& x) { return format_of(x) == MemoryFormat::kChannelsLast; });
  m.def("row_major_strides", &row_major_strides);
  m.def("channels_last_strides", &channels_last_strides);
  m.def("preserved_strides", &preserved_strides);
  m.def("copy_with_strides", &copy_with_strides);
  m.def("zeros_with_strides", &zeros_with_strides);

  m.def("memory_id", [](const Tensor& x) { return reinterpret_cast<uintptr_t>(owning_storage(x).get()); });
  m.def("copy_memory", [](const Tensor& x) { return x.has_data() ? copy_memory(x) : Tensor(); });
  m.def("same_place_in", [](const Tensor& memory, const Tensor& x) {
    require(memory.has_data() && x.has_data() && memory.impl().storage->bytes >= x.impl().storage->bytes,
            "same_place_in: the memory is not a copy of the tensor's");
    return make_tensor(memory.impl().storage, type_of(x), x.strides(), x.impl().byte_offset);
  });
}

}  // namespace ebb::python
