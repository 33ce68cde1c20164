#pragma once

#include <nanobind/nanobind.h>

#include "core/function_ref.h"
#include "ebb/ops/elementwise.h"
#include "ebb/tensor.h"

/// Adds to the module `_ebb`. Every file below this folder is compiled, so a new one needs only
///
///     EBB_BINDINGS(m) { m.def("softmax", &softmax, "input"_a, "dim"_a); }
///
/// inside namespace ebb::python. Tensor, DType, Dim, Shape, Scalar, Operand, IntList and TensorList convert
/// by themselves. An undefined Tensor is None: `"bias"_a = nb::none()`.
#define EBB_BINDINGS(module) EBB_BINDINGS_IN(NB_CONCAT(file_, __COUNTER__), module)
#define EBB_BINDINGS_IN(name, module)                       \
  static void name(nb::module_&);                           \
  static const Bindings NB_CONCAT(name, _registered)(name); \
  static void name(nb::module_& module)

namespace ebb::python {

namespace nb = nanobind;
using namespace nb::literals;

struct Bindings {
  explicit Bindings(void (*add)(nb::module_&)) noexcept;
};

/// The classes of ebb/_types.py.
struct Classes {
  nb::handle error, index_error, size, dtypes;
};
const Classes& classes();

/// Null if the object is not a tensor.
const Tensor* as_tensor(nb::handle object) noexcept;
/// The tensor's Python object: one and the same for as long as it lives. If it has to be made, it is of
/// `type`, a subclass of Tensor, where that is given. None for an undefined tensor.
nb::object wrap(Tensor x, nb::handle type = {});

/// Shares a Python object with C++ code that may drop it on a thread without the GIL.
std::shared_ptr<nb::object> share(nb::object object);

/// For CPython slots: turns the exception being handled into Python's error.
void set_python_error() noexcept;

/// Each returns false if the object is not of its kind. One integer passes as a sequence of one.
bool convert(nb::handle object, Tensor& out) noexcept;
bool convert(nb::handle object, Tensors& out) noexcept;
bool convert(nb::handle object, DType& out) noexcept;
bool convert(nb::handle object, Dim& out) noexcept;
bool convert(nb::handle object, Shape& out) noexcept;
bool convert(nb::handle object, Ints& out) noexcept;
bool convert(nb::handle object, Scalar& out) noexcept;
bool convert(nb::handle object, Operand& out) noexcept;

inline nb::object to_python(const Tensor& x) { return wrap(x); }
/// A tuple.
nb::object to_python(TensorList tensors);
nb::object to_python(DType dtype);
nb::object to_python(const Dim& size);
nb::object to_python(const Shape& shape);
nb::object to_python(const Ints& values);
nb::object to_python(const Scalar& number);

/// Converts a parameter of type T through a `Held`, which owns what T may only refer to.
template <class T, class Held = T>
struct Caster {
  using Value = T;
  template <class U>
  using Cast = T&;
  template <class U>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle object, uint32_t, nb::detail::cleanup_list*) noexcept {
    if (!convert(object, held)) return false;
    if constexpr (!std::is_same_v<T, Held>) view = held;
    return true;
  }
  static nb::handle from_cpp(const T& value, nb::rv_policy, nb::detail::cleanup_list*) noexcept {
    try {
      return to_python(value).release();
    } catch (...) {
      set_python_error();
      return {};
    }
  }
  explicit operator T&() {
    if constexpr (std::is_same_v<T, Held>) {
      return held;
    } else {
      return view;
    }
  }

  Held held = [] {
    if constexpr (std::is_default_constructible_v<Held>) {
      return Held();
    } else {
      return Held(0);
    }
  }();
  std::conditional_t<std::is_same_v<T, Held>, bool, T> view{};
};

}  // namespace ebb::python

/// The two strings are the type's names in signatures: as a parameter, and as a result.
#define EBB_CASTER(taken, given, T, ...)                                                        \
  template <>                                                                                   \
  struct nanobind::detail::type_caster<T> : ebb::python::Caster<T __VA_OPT__(, ) __VA_ARGS__> { \
    static constexpr auto Name = io_name(taken, given);                                         \
  }
EBB_CASTER("Tensor", "Tensor", ebb::Tensor);
EBB_CASTER("Sequence[Tensor | None]", "tuple[Tensor, ...]", ebb::Tensors);
EBB_CASTER("Sequence[Tensor | None]", "tuple[Tensor, ...]", ebb::TensorList, ebb::Tensors);
EBB_CASTER("dtype", "dtype", ebb::DType);
EBB_CASTER("int", "int", ebb::Dim);
EBB_CASTER("int | Sequence[int]", "Size", ebb::Shape);
EBB_CASTER("int | Sequence[int]", "tuple[int, ...]", ebb::Ints);
EBB_CASTER("int | Sequence[int]", "tuple[int, ...]", ebb::IntList, ebb::Ints);
EBB_CASTER("float", "float", ebb::Scalar);
EBB_CASTER("Tensor | float", "Tensor | float", ebb::Operand);
#undef EBB_CASTER
