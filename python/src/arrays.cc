#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>
#include <numpy/arrayobject.h>

#include <array>

#include "core/check.h"
#include "core/layout.h"
#include "devices.h"
#include "ops/accelerator.h"
#include "ops/device.h"

namespace ebb::python {
namespace {

constexpr int kDTypeCount = static_cast<int>(DType::kFloat64) + 1;

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

/// NumPy's one-letter kind. bfloat16 has none of its own.
char numpy_kind(DType dtype) {
  if (dtype == DType::kBFloat16) return 'V';
  return is_floating(dtype) ? 'f' : is_unsigned(dtype) ? 'u' : is_integer(dtype) ? 'i' : 'b';
}

std::optional<DType> element_type(PyArrayObject* array) {
  const PyArray_Descr* descr = PyArray_DESCR(array);
  if (descr->type_num >= NPY_USERDEF) {
    const bool is_bfloat16 = std::string_view(descr->typeobj->tp_name).ends_with("bfloat16");
    return is_bfloat16 ? std::optional(DType::kBFloat16) : std::nullopt;
  }
  for (int i = kDTypeCount; descr->kind != 'V' && i-- > 0;) {
    const auto dtype = static_cast<DType>(i);
    if (numpy_kind(dtype) == descr->kind && item_size(dtype) == PyArray_ITEMSIZE(array)) return dtype;
  }
  return {};
}

/// A new reference.
PyArray_Descr* descr_of(DType dtype) {
  static std::array<PyArray_Descr*, kDTypeCount> known{};
  PyArray_Descr*& descr = known[static_cast<int>(dtype)];
  if (!descr) {
    const nb::module_ home = nb::module_::import_(dtype == DType::kBFloat16 ? "ml_dtypes" : "numpy");
    const std::string name(dtype == DType::kBool ? "bool_" : to_string(dtype));
    if (!PyArray_DescrConverter(nb::object(home.attr(name.c_str())).ptr(), &descr)) throw nb::python_error();
  }
  Py_INCREF(descr);
  return descr;
}

bool is_usable(PyArrayObject* array) {
  const auto is_whole = [&](npy_intp bytes) { return bytes % PyArray_ITEMSIZE(array) == 0; };
  return PyArray_ISNOTSWAPPED(array) && is_whole(reinterpret_cast<npy_intp>(PyArray_DATA(array))) &&
         std::all_of(PyArray_STRIDES(array), PyArray_STRIDES(array) + PyArray_NDIM(array), is_whole);
}

nb::object checked(PyObject* object) {
  if (!object) throw nb::python_error();
  return nb::steal(object);
}

nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const Code code = dtype == DType::kBFloat16 ? Code::Bfloat
                    : is_floating(dtype)      ? Code::Float
                    : is_unsigned(dtype)      ? Code::UInt
                    : is_integer(dtype)       ? Code::Int
                                              : Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * item_size(dtype)), 1};
}

nb::capsule keep_alive(const Tensor& x) {
  using Held = std::shared_ptr<detail::Storage>;
  return {new Held(x.impl().storage), [](void* held) noexcept { delete static_cast<Held*>(held); }};
}

template <class... Traits>
nb::object export_dlpack(const Tensor& x) {
  const std::vector<size_t> sizes(x.sizes().begin(), x.sizes().end());
  return nb::ndarray<nb::array_api, Traits...>(
             x.bytes(), sizes.size(), sizes.data(), keep_alive(x), x.strides().data(), dlpack_type(x.dtype()),
             device_holding(x) ? nb::device::cuda::value : nb::device::cpu::value)
      .cast(nb::rv_policy::reference);
}

template <class... Traits>
Tensor import_dlpack(nb::handle source) {
  using Array = nb::ndarray<Traits...>;
  auto array = std::make_shared<Array>();
  if (!nb::try_cast(source, *array, false)) return {};
  const bool is_on_gpu = array->device_type() == nb::device::cuda::value;
  constexpr int kPinned = nb::device::cuda_host::value;
  require(array->device_type() == nb::device::cpu::value || array->device_type() == kPinned ||
              (is_on_gpu && array->device_id() == 0),
          "from_dlpack: expected an array on the CPU or on cuda:0, found one on device {} of type {}",
          array->device_id(), array->device_type());
  const Backend* device = is_on_gpu ? use_gpu() : nullptr;
  // The lender may reuse the memory as soon as it has it back, so the kernels that read it must have ended.
  const auto after_kernels = [array](void*) mutable {
    cuda_backend().drain();
    array.reset();
  };
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (dlpack_type(dtype) != array->dtype()) continue;
    Tensor x = Tensor::borrow(const_cast<void*>(array->data()), dtype, {array->shape_ptr(), array->ndim()},
                              {array->stride_ptr(), array->ndim()},
                              device ? std::shared_ptr<void>(array.get(), after_kernels) : array);
    x.impl().storage->device = device;
    return x;
  }
  fail("from_dlpack: the elements (code {}, {} bits) are of no dtype that Ebb has", array->dtype().code,
       array->dtype().bits);
}

Tensor from_dlpack(nb::handle source) {
  if (Tensor x = import_dlpack<>(source)) return x;
  Tensor x = import_dlpack<nb::ro>(source);
  require(x.defined(), "from_dlpack: expected an array that supports DLPack, got {}",
          Py_TYPE(source.ptr())->tp_name);
  x.impl().storage->writable = false;
  return x;
}

Tensor from_numpy(nb::handle array) {
  if (!is_array(array)) throw nb::type_error("from_numpy: expected a numpy.ndarray");
  require(usable_array(array, "from_numpy").is(array),
          "from_numpy: cannot share an array that is unaligned or byte-swapped; ebb.tensor copies it");
  return borrow_array(array, share(nb::borrow(array)));
}

}  // namespace

bool is_array(nb::handle object) noexcept { return PyArray_Check(object.ptr()); }

bool is_array_scalar(nb::handle object) noexcept { return PyArray_IsScalar(object.ptr(), Generic); }

nb::object usable_array(nb::handle object, std::string_view what) {
  nb::object array = is_array(object) ? nb::borrow(object) : checked(PyArray_FROM_O(object.ptr()));
  const std::optional<DType> dtype = element_type(as_array(array));
  if (!dtype) {
    fail("{}: expected an array of bools, integers or floats of up to 64 bits, got {} of dtype {}", what,
         Py_TYPE(object.ptr())->tp_name, printable(nb::str(nb::handle(nb::getattr(array, "dtype"))).c_str()));
  }
  if (is_usable(as_array(array))) return array;
  return checked(PyArray_CastToType(as_array(array), descr_of(*dtype), 0));
}

nb::object array_in_dtype(nb::handle lists, DType dtype, std::string_view what) {
  PyObject* const array = PyArray_FromAny(lists.ptr(), descr_of(dtype), 0, 0, NPY_ARRAY_DEFAULT, nullptr);
  if (array || !PyErr_ExceptionMatches(PyExc_OverflowError)) return checked(array);
  PyErr_Clear();
  fail("{}: the list has a number that {} cannot hold", what, dtype);
}

Tensor borrow_array(nb::handle object, std::shared_ptr<void> owner) {
  PyArrayObject* array = as_array(object);
  const Ints sizes(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
  Ints strides;
  for (int axis = 0; axis < PyArray_NDIM(array) && !PyArray_IS_C_CONTIGUOUS(array); ++axis) {
    strides.push_back(PyArray_STRIDE(array, axis) / PyArray_ITEMSIZE(array));
  }
  Tensor x = Tensor::borrow(PyArray_DATA(array), *element_type(array), sizes, strides, std::move(owner));
  x.impl().storage->writable = PyArray_ISWRITEABLE(array);
  return x;
}

Tensor from_array_like(nb::handle object, std::string_view what) {
  const nb::object array = usable_array(object, what);
  return borrow_array(array, share(array));
}

nb::object object_array(nb::handle object) {
  const bool is_listed =
      PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || PyUnicode_Check(object.ptr());
  const nb::object given = is_listed ? nb::borrow(object) : checked(PyArray_FROM_O(object.ptr()));
  if (const auto dtype = is_listed ? std::nullopt : element_type(as_array(given)))
    fail("expected strings, found {}", *dtype);
  return checked(PyArray_FROM_OTF(given.ptr(), NPY_OBJECT, NPY_ARRAY_IN_ARRAY));
}

nb::object new_object_array(IntList sizes) {
  const SmallVector<npy_intp, 6> dims(sizes.begin(), sizes.end());
  return checked(PyArray_SimpleNew(static_cast<int>(dims.size()), dims.data(), NPY_OBJECT));
}

std::pair<Ints, std::span<PyObject*>> objects_in(nb::handle object) {
  PyArrayObject* array = as_array(object);
  return {Ints(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array)),
          {static_cast<PyObject**>(PyArray_DATA(array)), static_cast<size_t>(PyArray_SIZE(array))}};
}

nb::object to_array(const Tensor& x) {
  if (device_holding(x))
    throw nb::type_error("NumPy cannot read a tensor on cuda; copy it with .cpu() first");
  SmallVector<npy_intp, 6> sizes(x.sizes().begin(), x.sizes().end());
  SmallVector<npy_intp, 6> strides;
  for (const int64_t stride : x.strides()) strides.push_back(stride * item_size(x.dtype()));
  const int flags = x.impl().storage->writable ? NPY_ARRAY_WRITEABLE : 0;
  nb::object array =
      checked(PyArray_NewFromDescr(&PyArray_Type, descr_of(x.dtype()), static_cast<int>(sizes.size()),
                                   sizes.data(), strides.data(), x.bytes(), flags, nullptr));
  if (x.bytes() && PyArray_SetBaseObject(as_array(array), keep_alive(x).release().ptr()) != 0) {
    throw nb::python_error();
  }
  return array;
}

EBB_BINDINGS(m) {
  if (_import_array() != 0) throw nb::python_error();
  m.def("from_numpy", &from_numpy, "array"_a, "A tensor that shares the array's memory.");
  m.def("from_array_like", &from_array_like, "data"_a.none(), "what"_a);
  m.def("to_array", &to_array);
  m.def("from_dlpack", &from_dlpack, "source"_a, "A tensor that shares the memory of another library's.");
  m.def("dlpack_exporter", [](const Tensor& x) {
    return x.impl().storage && !x.impl().storage->writable ? export_dlpack<nb::ro>(x) : export_dlpack<>(x);
  });
}

}  // namespace ebb::python
