// The class Tensor. It is a plain CPython type, so that `a + b` is one call from the interpreter to C++.
// ebb/_methods/ gives it its methods.

#include "tensor/tensor_type.h"

#include <structmember.h>

#include "arrays.h"
#include "core/check.h"
#include "ebb/ops/in_place.h"
#include "ebb/ops/products.h"
#include "ebb/ops/view.h"
#include "operators/autocast.h"
#include "ops/transform.h"
#include "tensor/hooks.h"

namespace ebb::python {
namespace {

struct TensorObject {
  PyObject head;
  Tensor tensor;
  PyObject* attributes;
  PyObject* weak_references;
};

PyTypeObject* tensor_type = nullptr;

TensorObject& object_of(PyObject* self) { return *reinterpret_cast<TensorObject*>(self); }
const Tensor& tensor_of(PyObject* self) { return object_of(self).tensor; }

/// Runs the body of a slot, which must not let an exception into the interpreter.
template <class Body>
auto guarded(const Body& body) noexcept {
  constexpr bool returns_object = std::is_base_of_v<nb::handle, decltype(body())>;
  try {
    if constexpr (returns_object) {
      return body().release().ptr();
    } else {
      return body();
    }
  } catch (...) {
    set_python_error();
    if constexpr (returns_object) {
      return static_cast<PyObject*>(nullptr);
    } else {
      return static_cast<decltype(body())>(-1);
    }
  }
}

PyObject* construct(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
  return guarded([&] {
    const nb::object make = nb::module_::import_("ebb._creation").attr("construct");
    nb::object made = nb::steal(PyObject_Call(make.ptr(), args, kwargs));
    if (!made) throw nb::python_error();
    if (type == tensor_type) return made;
    const Tensor x = nb::cast<Tensor>(made);
    return wrap(x.impl().base ? expand(x, x.shape()) : x.detach(), reinterpret_cast<PyObject*>(type));
  });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(object_of(self).attributes);
  return visit_hooks(tensor_of(self), visit, arg);
}

int clear(PyObject* self) {
  Py_CLEAR(object_of(self).attributes);
  drop_hooks(tensor_of(self));
  return 0;
}

void deallocate(PyObject* self) {
  PyObject_GC_UnTrack(self);
  TensorObject& object = object_of(self);
  if (void*& handle = object.tensor.impl().handle; handle == self) handle = nullptr;
  if (object.weak_references) PyObject_ClearWeakRefs(self);
  Py_XDECREF(object.attributes);
  std::destroy_at(&object.tensor);
  PyTypeObject* type = Py_TYPE(self);
  type->tp_free(self);
  Py_DECREF(type);
}

/// One side of a Python operator: a tensor, a number or a NumPy array.
class Side {
 public:
  explicit Side(PyObject* object) : valid_(convert(object, operand_)) {
    if (valid_ || !is_array(object)) return;
    array_ = from_array_like(object, "arithmetic");
    operand_ = array_;
    valid_ = true;
  }

  bool valid() const { return valid_; }
  const Operand& operand() const { return operand_; }

 private:
  Tensor array_;
  Operand operand_ = 0;
  bool valid_;
};

using Binary = Tensor (*)(const Operand&, const Operand&);

template <class Operation>
PyObject* operate(PyObject* left, PyObject* right, const Operation& operation) {
  return guarded([&] {
    const Side a(left);
    const Side b(right);
    return a.valid() && b.valid() ? wrap(operation(a.operand(), b.operand())) : nb::borrow(Py_NotImplemented);
  });
}

template <Binary kOperation>
PyObject* binary(PyObject* left, PyObject* right) {
  return operate(left, right, kOperation);
}

/// Like `binary`, but one side may be a complex number. `kName` is the operation's name in ebb._complex.
template <Binary kOperation, const char* kName>
PyObject* arithmetic(PyObject* left, PyObject* right) {
  if (!PyComplex_Check(left) && !PyComplex_Check(right)) return binary<kOperation>(left, right);
  return guarded([&] {
    return nb::module_::import_("ebb._complex").attr("operate")(kName, nb::handle(left), nb::handle(right));
  });
}

constexpr char kAddName[] = "add";
constexpr char kSubName[] = "sub";
constexpr char kMulName[] = "mul";
constexpr char kDivName[] = "div";
constexpr char kPowName[] = "pow";

template <const Tensor& (*kOperation)(const Tensor&, const Operand&)>
PyObject* in_place(PyObject* left, PyObject* right) {
  return operate(left, right, [](const Operand& x, const Operand& y) { return kOperation(*x.tensor(), y); });
}

template <Binary kOperation>
const Tensor& updated(const Tensor& x, const Operand& other) {
  return update_("augmented assignment", x, [&] { return kOperation(x, other); });
}

template <PyObject* (*kSlot)(PyObject*, PyObject*)>
PyObject* without_modulus(PyObject* left, PyObject* right, PyObject* modulus) {
  return modulus == Py_None ? kSlot(left, right) : Py_NewRef(Py_NotImplemented);
}

template <Tensor (*kOperation)(const Tensor&)>
PyObject* unary(PyObject* self) {
  return guarded([&] { return wrap(kOperation(tensor_of(self))); });
}

Tensor true_divide(const Operand& a, const Operand& b) { return div(a, b); }
Tensor floor_divide(const Operand& a, const Operand& b) { return div(a, b, "floor"); }
Tensor itself(const Tensor& x) { return x; }

Tensor multiply_matrices(const Operand& a, const Operand& b) {
  if (!a.tensor() || !b.tensor()) throw nb::type_error("matmul: both operands must be tensors");
  return autocast(&matmul)(*a.tensor(), *b.tensor());
}

PyObject* compare(PyObject* left, PyObject* right, int comparison) {
  static constexpr Binary kByCode[] = {lt, le, eq, ne, gt, ge};
  static_assert(Py_LT == 0 && Py_EQ == 2 && Py_GE == 5);
  return operate(left, right, kByCode[comparison]);
}

int is_true(PyObject* self) {
  return guarded([&] { return PyObject_IsTrue(item(tensor_of(self)).ptr()); });
}

PyObject* to_int(PyObject* self) {
  return guarded([&] { return nb::steal(PyNumber_Long(item(tensor_of(self)).ptr())); });
}

PyObject* to_float(PyObject* self) {
  return guarded([&] { return nb::steal(PyNumber_Float(item(tensor_of(self)).ptr())); });
}

PyObject* to_index(PyObject* self) {
  const Tensor& x = tensor_of(self);
  if (!is_floating(x.dtype()) && x.shape().numel() == 1) return to_int(self);
  return PyErr_Format(PyExc_TypeError, "only an integer tensor of one element can be used as an integer");
}

Py_ssize_t length(PyObject* self) {
  return guarded([&]() -> Py_ssize_t {
    if (tensor_of(self).rank() == 0) throw nb::type_error("a tensor with no dimensions has no length");
    return tensor_of(self).size(0);
  });
}

PyObject* iterate(PyObject* self) {
  if (length(self) < 0) return nullptr;
  return guarded([&] { return nb::steal(PyObject_GetIter(to_python(unbind(tensor_of(self))).ptr())); });
}

PyObject* subscript(PyObject* self, PyObject* key) {
  return guarded([&] { return wrap(get_item(tensor_of(self), key)); });
}

int assign_subscript(PyObject* self, PyObject* key, PyObject* value) {
  return guarded([&] {
    if (!value) throw nb::type_error("elements of a tensor cannot be deleted");
    set_item(tensor_of(self), key, value);
    return 0;
  });
}

Py_hash_t hash(PyObject* self) { return reinterpret_cast<intptr_t>(&tensor_of(self).impl()) >> 4; }

template <class T>
PyType_Slot slot(int id, T* pointer) {
  return {id, reinterpret_cast<void*>(pointer)};
}

}  // namespace

const Tensor* as_tensor(nb::handle object) noexcept {
  return PyObject_TypeCheck(object.ptr(), tensor_type) ? &tensor_of(object.ptr()) : nullptr;
}

nb::object wrap(Tensor x, nb::handle type) {
  if (!x) return nb::none();
  void*& handle = x.impl().handle;
  // An object of a subclass runs Python code as it dies, and must not come back to life then.
  if (auto* live = static_cast<PyObject*>(handle); live && Py_REFCNT(live) > 0) return nb::borrow(live);
  auto* chosen = type ? reinterpret_cast<PyTypeObject*>(type.ptr()) : tensor_type;
  if (type && !(PyType_Check(type.ptr()) && PyType_IsSubtype(chosen, tensor_type))) {
    throw nb::type_error("expected a subclass of Tensor");
  }
  PyObject* self = chosen->tp_alloc(chosen, 0);
  if (!self) throw nb::python_error();
  handle = self;
  std::construct_at(&object_of(self).tensor, std::move(x));
  return nb::steal(self);
}

nb::object item(const Tensor& x) {
  require(!wrapper_of(x), "cannot read a tensor's value inside vmap, where it has one for each sample");
  require(x.has_data(),
          "a trace cannot read a tensor's value, for instance to choose a branch: it would hold for the "
          "example input alone; use where");
  require(x.numel() == 1, "a tensor of shape {} has {} elements, so it is not one number", x.shape(),
          x.numel());
  if (is_floating(x.dtype())) return nb::float_(x.item<double>());
  if (x.dtype() == DType::kBool) return nb::bool_(x.item<bool>());
  return is_unsigned(x.dtype()) ? nb::int_(x.item<uint64_t>()) : nb::int_(x.item<int64_t>());
}

void add_tensor_type(nb::module_& m) {
  static PyMemberDef members[] = {
      {"__dictoffset__", T_PYSSIZET, offsetof(TensorObject, attributes), READONLY},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(TensorObject, weak_references), READONLY},
      {}};
  static PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {}};
  PyType_Slot slots[] = {slot(Py_tp_new, construct),
                         slot(Py_tp_dealloc, deallocate),
                         slot(Py_tp_traverse, traverse),
                         slot(Py_tp_clear, clear),
                         slot(Py_tp_members, members),
                         slot(Py_tp_getset, properties),
                         slot(Py_tp_hash, hash),
                         slot(Py_tp_richcompare, compare),
                         slot(Py_tp_iter, iterate),
                         slot(Py_mp_length, length),
                         slot(Py_mp_subscript, subscript),
                         slot(Py_mp_ass_subscript, assign_subscript),
                         slot(Py_nb_bool, is_true),
                         slot(Py_nb_int, to_int),
                         slot(Py_nb_float, to_float),
                         slot(Py_nb_index, to_index),
                         slot(Py_nb_negative, unary<neg>),
                         slot(Py_nb_positive, unary<itself>),
                         slot(Py_nb_absolute, unary<abs>),
                         slot(Py_nb_invert, unary<bitwise_not>),
                         slot(Py_nb_add, arithmetic<add, kAddName>),
                         slot(Py_nb_subtract, arithmetic<sub, kSubName>),
                         slot(Py_nb_multiply, arithmetic<mul, kMulName>),
                         slot(Py_nb_true_divide, arithmetic<true_divide, kDivName>),
                         slot(Py_nb_floor_divide, binary<floor_divide>),
                         slot(Py_nb_remainder, binary<remainder>),
                         slot(Py_nb_power, without_modulus<arithmetic<pow, kPowName>>),
                         slot(Py_nb_matrix_multiply, binary<multiply_matrices>),
                         slot(Py_nb_and, binary<bitwise_and>),
                         slot(Py_nb_or, binary<bitwise_or>),
                         slot(Py_nb_xor, binary<bitwise_xor>),
                         slot(Py_nb_lshift, binary<bitwise_left_shift>),
                         slot(Py_nb_rshift, binary<bitwise_right_shift>),
                         slot(Py_nb_inplace_add, in_place<add_>),
                         slot(Py_nb_inplace_subtract, in_place<sub_>),
                         slot(Py_nb_inplace_multiply, in_place<mul_>),
                         slot(Py_nb_inplace_true_divide, in_place<div_>),
                         slot(Py_nb_inplace_floor_divide, in_place<updated<floor_divide>>),
                         slot(Py_nb_inplace_remainder, in_place<updated<remainder>>),
                         slot(Py_nb_inplace_power, without_modulus<in_place<updated<pow>>>),
                         slot(Py_nb_inplace_and, in_place<updated<bitwise_and>>),
                         slot(Py_nb_inplace_or, in_place<updated<bitwise_or>>),
                         slot(Py_nb_inplace_xor, in_place<updated<bitwise_xor>>),
                         slot(Py_nb_inplace_lshift, in_place<updated<bitwise_left_shift>>),
                         slot(Py_nb_inplace_rshift, in_place<updated<bitwise_right_shift>>),
                         {}};
  PyType_Spec spec{"ebb.Tensor", sizeof(TensorObject), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};
  tensor_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  if (!tensor_type) throw nb::python_error();
  m.attr("Tensor") = nb::handle(reinterpret_cast<PyObject*>(tensor_type));
}

}  // namespace ebb::python
