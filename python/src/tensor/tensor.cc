// A tensor's properties, and what changes a tensor in place.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "autograd/writes.h"
#include "core/check.h"
#include "core/untracked.h"
#include "ebb/autograd.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/view.h"
#include "ops/eager_layout.h"
#include "ops/in_place.h"
#include "ops/transform.h"
#include "tensor/tensor_type.h"

namespace ebb::python {
namespace {

/// A reshape that shares elements. In a trace there are no strides yet that could forbid it.
Tensor view(const Tensor& x, const Shape& shape) {
  Tensor result = reshape(x, shape);
  const Tensor& stored = physical(x);
  if (has_layout(stored) && physical(result).impl().storage != stored.impl().storage) {
    fail("view: a tensor of shape {} and strides {} cannot be viewed as {}; use reshape", x.shape(),
         Ints(stored.strides().end() - x.rank(), stored.strides().end()), shape);
  }
  return result;
}

/// For the likes of `unsqueeze_`: gives x the shape of a view of itself.
Tensor become_view(const Tensor& x, const Tensor& view) {
  require(!x.requires_grad(), "cannot change the shape of a tensor that requires grad in place");
  auto base = x.impl().base;
  set_data(x, view);
  x.impl().base = std::move(base);
  return x;
}

}  // namespace

EBB_BINDINGS(m) {
  m.def("as_method", [](nb::handle function) { return nb::steal(PyInstanceMethod_New(function.ptr())); });
  m.def("as_subclass", [](const Tensor& x, nb::handle type) { return wrap(x.detach(), type); });

  m.def("shape_of", [](const Tensor& x) { return x.shape(); });
  m.def("dtype_of", [](const Tensor& x) { return x.dtype(); });
  m.def("rank_of", [](const Tensor& x) { return x.rank(); });
  m.def("strides_of", [](const Tensor& x) { return x.strides(); });
  m.def("has_data", [](const Tensor& x) { return x.has_data(); });
  m.def("is_batched", [](const Tensor& x) { return wrapper_of(x) != nullptr; });
  m.def("version_of", &version_of);
  m.def("data_of", [](const Tensor& x) { return has_layout(x) ? untracked_alias(x) : x.detach(); });
  m.def("data_ptr", [](const Tensor& x) { return reinterpret_cast<uintptr_t>(x.bytes()); }, "input"_a);
  m.def("numel", [](const Tensor& x) { return x.shape().numel(); }, "input"_a);
  m.def("item", &item, "input"_a);
  m.def(
      "size",
      [](const Tensor& x, std::optional<int64_t> dim) {
        return dim ? to_python(x.extent(*dim)) : to_python(x.shape());
      },
      "input"_a, "dim"_a = nb::none());

  m.def("view", &view);
  m.def("copy_", &copy_, "input"_a, "src"_a);
  m.def(
      "fill_",
      [](const Tensor& x, const Operand& value) {
        if (!value.tensor()) return fill_(x, value.number());
        require(value.tensor()->rank() == 0, "fill_: expected one value, got shape {}",
                value.tensor()->shape());
        return copy_(x, *value.tensor());
      },
      "input"_a, "value"_a);
  m.def("become_view", &become_view);
  m.def(
      "detach_",
      [](const Tensor& x) {
        require(!wrapper_of(x), "detach_: cannot be called on a tensor inside vmap; use detach");
        x.impl().history = nullptr;
        if (x.has_data()) x.impl().base = nullptr;
        return x;
      },
      "input"_a);
  m.def("zero_", &zero_, "input"_a);
  m.def("update_", [](std::string_view name, const Tensor& x, const nb::callable& compute) {
    return update_(name, x, [&] { return nb::cast<Tensor>(compute()); });
  });
}

}  // namespace ebb::python
