#include "models/composites.h"

#include "arrays.h"
#include "core/check.h"
#include "core/visit.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/view.h"
#include "ops/interceptor.h"

namespace ebb::python {
namespace {

nb::object new_reference(PyObject* object) {
  if (!object) throw nb::python_error();
  return nb::steal(object);
}

void add_string(nb::handle string, StringWriter& writer) {
  if (PyBytes_Check(string.ptr()))
    return writer.add({PyBytes_AS_STRING(string.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(string.ptr()))});
  require(PyUnicode_Check(string.ptr()), "expected strings, found {}", Py_TYPE(string.ptr())->tp_name);
  if (PyUnicode_IS_ASCII(string.ptr())) {
    return writer.add({static_cast<const char*>(PyUnicode_DATA(string.ptr())),
                       static_cast<size_t>(PyUnicode_GET_LENGTH(string.ptr()))});
  }
  // PyUnicode_AsUTF8 would keep a copy in the caller's string.
  const nb::object encoded = nb::steal(PyUnicode_AsUTF8String(string.ptr()));
  if (encoded) return add_string(encoded, writer);
  PyErr_Clear();
  fail("the string {} has a lone surrogate, so it is not Unicode text", printable(nb::repr(string).c_str()));
}

Array strings_from(nb::handle value) {
  const nb::object array = object_array(value);
  const bool is_listed = PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
  const auto [sizes, objects] = objects_in(array);
  StringWriter writer(sizes);
  for (PyObject* const object : objects) {
    // A table's column of strings may have None, NaN, dates and more. Converters list those by their `str`.
    const nb::object element = nb::borrow(object ? object : Py_None);
    const bool is_spelled = !is_listed && !PyUnicode_Check(element.ptr()) && !PyBytes_Check(element.ptr());
    add_string(is_spelled ? nb::str(element) : element, writer);
  }
  return writer.finish();
}

/// The keys or the values of a map.
Array vector_from(const nb::list& items, DType dtype, bool are_strings) {
  const auto count = static_cast<int64_t>(items.size());
  if (are_strings) {
    StringWriter writer({count});
    for (const nb::handle item : items) add_string(item, writer);
    return writer.finish();
  }
  const auto read = [&]<class T>() {
    std::vector<T> numbers;
    for (const nb::handle item : items) {
      const bool is_number = is_floating(dtype) ? PyNumber_Check(item.ptr()) : PyIndex_Check(item.ptr());
      if (!is_number || !nb::try_cast(item, numbers.emplace_back()))
        fail("expected numbers that {} holds, found {}", dtype, printable(nb::repr(item).c_str()));
    }
    return Array{to(Tensor::of(numbers), dtype)};
  };
  return is_floating(dtype) ? read.operator()<double>() : read.operator()<int64_t>();
}

/// Gives the elements of a row-major array as Python's objects.
class Elements {
 public:
  explicit Elements(const Array& x)
      : x_(x), recent_(x.is_strings() ? std::min<size_t>(x.tensor.numel(), kRecent) : 0) {}

  nb::object operator[](int64_t index) {
    if (x_.is_strings()) return string_at(index);
    return visit_dtype(x_.tensor.dtype(), [&]<class T>() {
      const T number = x_.tensor.data<T>()[index];
      return new_reference(std::is_integral_v<T> ? PyLong_FromLongLong(static_cast<long long>(number))
                                                 : PyFloat_FromDouble(static_cast<double>(number)));
    });
  }

 private:
  /// A classifier's labels are a few spans, repeated. Those share their objects.
  nb::object string_at(int64_t index) {
    const uint64_t span = x_.tensor.data<uint64_t>()[index];
    auto& [known, string] =
        recent_[static_cast<uint32_t>(span / kSpanOffset) % static_cast<uint32_t>(recent_.size())];
    if (!string || known != span) {
      const std::string_view text = StringReader(x_)[index];
      string = new_reference(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
      known = span;
    }
    return string;
  }

  static constexpr size_t kRecent = 251;

  const Array& x_;
  SmallVector<std::pair<uint64_t, nb::object>, 8> recent_;
};

nb::object array_of(const Array& x) {
  if (!x.is_strings()) return to_array(x.tensor);
  nb::object array = new_object_array(x.tensor.sizes());
  Elements strings(x);
  int64_t index = 0;
  for (PyObject*& place : objects_in(array).second) Py_XSETREF(place, strings[index++].release().ptr());
  return array;
}

nb::object list_of_maps(const Array& keys, const Array& values, int64_t count) {
  SmallVector<nb::object, 16> names;
  Elements key_objects(keys), value_objects(values);
  for (int64_t index = 0; index < keys.tensor.numel(); ++index) names.push_back(key_objects[index]);
  const float* const floats =
      values.tensor.dtype() == DType::kFloat32 ? values.tensor.data<float>() : nullptr;
  // Copying a dict with the right keys saves growing a new one, which starts with room for five.
  const bool copies = count > 1 && names.size() > 5;
  nb::object maps = new_reference(PyList_New(count));
  for (int64_t row = 0, index = 0; row < count; ++row) {
    nb::object map =
        new_reference(copies && row > 0 ? PyDict_Copy(PyList_GET_ITEM(maps.ptr(), 0)) : PyDict_New());
    for (const nb::object& name : names) {
      const nb::object value =
          floats ? new_reference(PyFloat_FromDouble(floats[index++])) : value_objects[index++];
      if (PyDict_SetItem(map.ptr(), name.ptr(), value.ptr()) != 0) throw nb::python_error();
    }
    PyList_SET_ITEM(maps.ptr(), row, map.release().ptr());
  }
  return maps;
}

/// The rows of a list of dicts, which must have the same keys.
Composite maps_from(const nb::list& maps, const Port& port, DType key_type, DType value_type) {
  nb::list keys, values;
  for (const nb::handle map : maps) {
    require(PyDict_Check(map.ptr()), "expected a dict, found {}", Py_TYPE(map.ptr())->tp_name);
    if (map.is(maps[0])) keys = nb::borrow<nb::dict>(map).keys();
    const auto is_there = [&](nb::handle key) { return nb::borrow<nb::dict>(map).contains(key); };
    require(nb::len(map) == keys.size() && std::all_of(keys.begin(), keys.end(), is_there),
            "the maps of a sequence must have the same keys");
    for (const nb::handle key : keys) values.append(map[key]);
  }
  Composite value{port.form, vector_from(keys, key_type, port.keys_are_strings),
                  vector_from(values, value_type, port.values_are_strings)};
  if (port.form == Form::kMaps)
    value.values.tensor = reshape(value.values.tensor, {maps.size(), keys.size()});
  return value;
}

}  // namespace

Composite to_composite(nb::handle value, const Port& port, const std::vector<TensorInfo>& inputs) try {
  if (port.form == Form::kTensor) return {.values = strings_from(value)};
  const ScopedValue eager(modes(), Modes{.grad_enabled = false});
  const DType dtype = inputs[port.values_at()].dtype;
  nb::list items;
  if (port.form == Form::kMap) {
    items.append(value);
  } else {
    require(PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()), "expected a list, found {}",
            Py_TYPE(value.ptr())->tp_name);
    items.extend(value);
  }
  if (port.form != Form::kSequence) return maps_from(items, port, inputs[port.first].dtype, dtype);
  Tensors tensors;
  for (const nb::handle item : items) tensors.push_back(from_array_like(item, "an element"));
  return pack_sequence(tensors, dtype);
} catch (const Error&) {
  rethrow_within("input " + quote(port.name));
}

nb::object from_composite(const Composite& value) {
  switch (value.form) {
    case Form::kTensor: return array_of(value.values);
    case Form::kMap: return list_of_maps(value.keys, value.values, 1)[0];
    case Form::kMaps: return list_of_maps(value.keys, value.values, value.values.tensor.size(0));
    case Form::kSequence: break;
  }
  const ScopedValue eager(modes(), Modes{.grad_enabled = false});
  nb::list arrays;
  for (const Tensor& x : unpack_sequence(value)) arrays.append(to_array(x));
  return arrays;
}

}  // namespace ebb::python
