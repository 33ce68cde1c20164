// x[key] and x[key] = value, by PyTorch's rules: integers and slices make a view, which arrays then index.

#include "arrays.h"
#include "core/check.h"
#include "ebb/ops/in_place.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/view.h"
#include "ops/device.h"
#include "ops/interceptor.h"
#include "ops/movement/creation.h"
#include "tensor/tensor_type.h"

namespace ebb::python {
namespace {

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw nb::index_error(fmt::format(format, std::forward<Args>(args)...).c_str());
}

/// One part of a key.
struct Part {
  enum Kind : uint8_t { kInteger, kSlice, kNewAxis, kEllipsis, kArray };

  /// How many of the tensor's axes it stands for.
  int64_t axes() const {
    if (kind == kArray) return array.dtype() == DType::kBool ? array.rank() : 1;
    return kind == kInteger || kind == kSlice;
  }

  Kind kind;
  nb::handle object;
  Dim integer;
  Tensor array;
};

Part array_part(Tensor array) {
  if (array.dtype() == DType::kUInt8) array = to(array, DType::kBool);
  if (is_floating(array.dtype())) refuse("index: expected integers or bools, got {}", array.dtype());
  if (array.dtype() == DType::kBool) return {.kind = Part::kArray, .array = std::move(array)};
  if (array.rank() == 0 && array.has_data())
    return {.kind = Part::kInteger, .integer = array.item<int64_t>()};
  return {.kind = Part::kArray, .array = array.dtype() == DType::kInt32 ? array : to(array, DType::kInt64)};
}

Part parse(nb::handle object) {
  if (object.is_none()) return {Part::kNewAxis};
  if (object.is(Py_Ellipsis)) return {Part::kEllipsis};
  if (PySlice_Check(object.ptr())) return {Part::kSlice, object};
  if (const Tensor* tensor = as_tensor(object)) return array_part(*tensor);
  if (PyBool_Check(object.ptr()) || is_array(object) || is_array_scalar(object)) {
    return array_part(from_array_like(object, "index"));
  }
  if (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || PyRange_Check(object.ptr())) {
    const Tensor array = from_array_like(object, "index");
    return array_part(array.numel() == 0 ? to(array, DType::kInt64) : array);
  }
  if (Dim integer; convert(object, integer)) return {.kind = Part::kInteger, .integer = std::move(integer)};
  refuse("index: expected a 64-bit integer, a slice, None, ... or an array, got {}",
         Py_TYPE(object.ptr())->tp_name);
}

std::optional<Dim> slice_bound(PyObject* object) {
  if (object == Py_None) return {};
  if (Dim bound; convert(object, bound)) return bound;
  const Py_ssize_t clipped = PyNumber_AsSsize_t(object, nullptr);
  if (PyErr_Occurred()) throw nb::python_error();
  return clipped;
}

Tensor apply_slice(const Tensor& x, int64_t axis, nb::handle object) {
  const auto& [head, start, stop, step] = *reinterpret_cast<PySliceObject*>(object.ptr());
  if (start == Py_None && stop == Py_None && step == Py_None) return x;
  return slice(x, axis, slice_bound(start), slice_bound(stop), slice_bound(step).value_or(1).value());
}

Tensor apply_integer(const Tensor& x, int64_t axis, const Dim& position) {
  const Dim& size = x.extent(axis);
  if (position.is_static() && size.is_static() &&
      (position.value() < -size.value() || position.value() >= size.value())) {
    refuse("index: {} is out of range for a dimension of size {}", position, size);
  }
  return select(x, axis, position);
}

/// PyTorch reads a short list as a tuple of parts, unless it holds numbers alone.
bool is_list_of_parts(nb::handle key) {
  constexpr Py_ssize_t kMostParts = 31;
  if (!PyList_Check(key.ptr()) || PyList_GET_SIZE(key.ptr()) > kMostParts) return false;
  for (const nb::handle item : nb::borrow<nb::list>(key)) {
    if (as_tensor(item) || PySequence_Check(item.ptr()) || PySlice_Check(item.ptr()) ||
        item.is(Py_Ellipsis) || item.is_none()) {
      return true;
    }
  }
  return false;
}

struct Selection {
  Tensor view;
  Tensors arrays;  ///< For `index`. Empty if the view is the result.
};

Selection select_parts(const Tensor& x, nb::handle key) {
  if (is_list_of_parts(key)) return select_parts(x, nb::tuple(key));
  SmallVector<Part, 4> parts;
  if (PyTuple_Check(key.ptr())) {
    for (const nb::handle object : nb::borrow<nb::tuple>(key)) parts.push_back(parse(object));
  } else {
    parts.push_back(parse(key));
  }
  int64_t unnamed = x.rank();
  int ellipses = 0;
  for (const Part& part : parts) {
    unnamed -= part.axes();
    ellipses += part.kind == Part::kEllipsis;
  }
  if (unnamed < 0) refuse("index: {} indices are too many for shape {}", x.rank() - unnamed, x.shape());
  if (ellipses > 1) refuse("index: there can be only one ellipsis");

  auto [view, arrays] = Selection{x};
  int64_t axis = 0;
  int64_t covered = 0;  // The axes that `arrays` accounts for.
  for (Part& part : parts) {
    switch (part.kind) {
      case Part::kInteger: view = apply_integer(view, axis, part.integer); break;
      case Part::kSlice: view = apply_slice(view, axis++, part.object); break;
      case Part::kNewAxis: view = unsqueeze(view, axis++); break;
      case Part::kEllipsis: axis += unnamed; break;
      case Part::kArray:
        if (part.axes() == 0) {  // A lone bool masks a new axis.
          view = unsqueeze(view, axis);
          part.array = unsqueeze(part.array, 0);
        }
        arrays.resize(arrays.size() + static_cast<size_t>(axis - covered));
        arrays.push_back(device_holding(x) ? move_to(part.array, device_holding(x)) : part.array);
        covered = axis += part.axes();
    }
  }
  return {std::move(view), std::move(arrays)};
}

Tensor assigned_value(nb::handle value, DType dtype) {
  if (const Tensor* tensor = as_tensor(value)) return to(*tensor, dtype);
  if (Scalar number = 0; !is_array(value) && convert(value, number)) return scalar_tensor(number, dtype);
  return to(from_array_like(value, "index assignment"), dtype);
}

Tensor without_leading_ones(Tensor value, int64_t rank) {
  while (value.rank() > rank && value.extent(0) == 1) value = squeeze(value, {0});
  return value;
}

}  // namespace

Tensor get_item(const Tensor& x, nb::handle key) {
  auto [view, arrays] = select_parts(x, key);
  if (!arrays.empty()) return index(view, arrays);
  return view.is_same(x) ? expand(x, x.shape()) : std::move(view);  // `x[:]` is a tensor of its own.
}

void set_item(const Tensor& x, nb::handle key, nb::handle value) {
  const Tensor source = assigned_value(value, x.dtype());
  if (modes().tracer) {  // A trace cannot write through a view, so all of x is replaced.
    const Tensor all = reshape(arange(0, x.shape().numel()), x.shape());
    const Tensor positions = get_item(all, key);
    const Tensor values = without_leading_ones(source, positions.rank());
    // The flat view must be gone before the write, or x would seem to share its base.
    const Tensor replaced = index_put(reshape(x, {-1}), {positions}, values);
    copy_(x, reshape(replaced, x.shape()));
    return;
  }
  const auto [view, arrays] = select_parts(x, key);
  if (arrays.empty()) {
    copy_(view, without_leading_ones(source, view.rank()));
  } else if (arrays.size() == 1 && arrays[0].dtype() == DType::kBool && source.rank() == 0 &&
             arrays[0].shape() == view.shape()) {
    copy_(view, where(arrays[0], source, view));
  } else {
    copy_(view, index_put(view, arrays, as_tensor(value) ? source : move_to(source, device_holding(x))));
  }
}

}  // namespace ebb::python
