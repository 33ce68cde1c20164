#include "fields.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/check.h"

namespace ebb::python {
namespace {

template <class T>
bool read(nb::handle value, T& out) {
  return nb::try_cast(value, out);
}

bool read(nb::handle value, Ints& out) { return convert(value, out); }

bool read(nb::handle value, bool& out) {
  out = PyObject_IsTrue(value.ptr()) == 1;
  PyErr_Clear();
  return PyLong_Check(value.ptr()) || value.is_none();
}

bool read(nb::handle value, std::vector<double>& out) {
  if (value.is_none()) {
    out.clear();
  } else if (double only = 0; nb::try_cast(value, only)) {
    out = {only};
  } else {
    return nb::try_cast(value, out);
  }
  return true;
}

template <class T>
nb::object written(const T& value) {
  if constexpr (std::is_same_v<T, Ints> || std::is_same_v<T, std::vector<double>>) {
    if (value.empty()) return nb::none();
  }
  return nb::cast(value);
}

}  // namespace

nb::object Field::get() const {
  return std::visit([](const auto* value) { return written(*value); }, place);
}

void Field::set(std::string_view owner, nb::handle value) const {
  std::visit(
      [&](auto* target) {
        auto converted = *target;
        if (!read(value, converted))
          fail("{}: {} cannot be {}", owner, name, printable(nb::repr(value).c_str()));
        *target = std::move(converted);
      },
      place);
}

NamedTensors named_tensors(const nb::dict& items) {
  NamedTensors tensors;
  for (const auto& [key, value] : items) {
    std::string name;
    if (!nb::try_cast(key, name)) fail("expected a name, found the key {}", printable(nb::repr(key).c_str()));
    const Tensor* tensor = as_tensor(value);
    tensors.emplace_back(std::move(name), tensor ? *tensor : Tensor());
  }
  return tensors;
}

nb::dict to_dict(const NamedTensors& tensors) {
  nb::dict items;
  for (const auto& [name, x] : tensors) items[nb::str(name.data(), name.size())] = wrap(x);
  return items;
}

}  // namespace ebb::python
