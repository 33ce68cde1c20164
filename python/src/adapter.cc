// A callable that gives a function the calls which its own signature refuses, at no cost to the others.
// ebb/_keywords.py says what becomes of them. It also has the function make new tensors on the call's device.

#include <Python.h>
#include <structmember.h>

#include <optional>

#include "bindings.h"
#include "devices.h"
#include "ops/interceptor.h"

namespace ebb::python {
namespace {

struct Adapter {
  PyObject head;
  vectorcallfunc call;
  PyObject* function;
  PyObject* attributes;
};

Adapter& adapter_of(PyObject* self) { return *reinterpret_cast<Adapter*>(self); }

/// Calls `self.fallback(self, error, args, kwargs)`.
PyObject* call_fallback(PyObject* self, nb::handle error, PyObject* const* args, size_t count,
                        PyObject* keywords) {
  nb::list positional;
  nb::dict named;
  for (size_t i = 0; i < count; ++i) positional.append(nb::handle(args[i]));
  if (keywords) {
    for (const nb::handle name : nb::borrow<nb::tuple>(keywords)) named[name] = nb::handle(args[count++]);
  }
  return nb::handle(self).attr("fallback")(nb::handle(self), error, positional, named).release().ptr();
}

bool has_out_keyword(PyObject* keywords) {
  for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); ++i) {
    if (PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, i), "out") == 0) return true;
  }
  return false;
}

PyObject* call_adapted(PyObject* self, PyObject* const* args, size_t flagged_count, PyObject* keywords) try {
  const auto count = static_cast<size_t>(PyVectorcall_NARGS(flagged_count));
  std::optional<ScopedValue<const Backend*>> beside;
  if (is_gpu_in_use || keywords) beside.emplace(modes().device, device_of_call(args, count, keywords));
  if (has_out_keyword(keywords)) return call_fallback(self, nb::none(), args, count, keywords);
  PyObject* result = PyObject_Vectorcall(adapter_of(self).function, args, flagged_count, keywords);
  if (result || !PyErr_ExceptionMatches(PyExc_TypeError)) return result;
  const nb::python_error refusal;
  return call_fallback(self, refusal.value(), args, count, keywords);
} catch (...) {
  set_python_error();
  return nullptr;
}

PyObject* new_adapter(PyTypeObject* type, PyObject* args, PyObject* /*kwargs*/) {
  PyObject* function = nullptr;
  if (!PyArg_UnpackTuple(args, "Adapter", 1, 1, &function)) return nullptr;
  PyObject* self = type->tp_alloc(type, 0);
  if (!self) return nullptr;
  adapter_of(self).call = call_adapted;
  adapter_of(self).function = Py_NewRef(function);
  return self;
}

int traverse_adapter(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(adapter_of(self).function);
  Py_VISIT(adapter_of(self).attributes);
  return 0;
}

void deallocate_adapter(PyObject* self) {
  PyObject_GC_UnTrack(self);
  Py_XDECREF(adapter_of(self).function);
  Py_XDECREF(adapter_of(self).attributes);
  PyTypeObject* type = Py_TYPE(self);
  type->tp_free(self);
  Py_DECREF(type);
}

/// Like a function, it is pickled and copied by its name.
PyObject* reduce_adapter(PyObject* self, PyObject* /*unused*/) {
  return PyObject_GetAttrString(self, "__name__");
}

PyObject* describe_adapter(PyObject* self) { return PyObject_Repr(adapter_of(self).function); }

}  // namespace

EBB_BINDINGS(m) {
  static PyMemberDef members[] = {{"__dictoffset__", T_PYSSIZET, offsetof(Adapter, attributes), READONLY},
                                  {"__vectorcalloffset__", T_PYSSIZET, offsetof(Adapter, call), READONLY},
                                  {}};
  static PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {}};
  static PyMethodDef methods[] = {{"__reduce__", reduce_adapter, METH_NOARGS}, {}};
  PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(new_adapter)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(deallocate_adapter)},
                         {Py_tp_traverse, reinterpret_cast<void*>(traverse_adapter)},
                         {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                         {Py_tp_repr, reinterpret_cast<void*>(describe_adapter)},
                         {Py_tp_members, members},
                         {Py_tp_getset, properties},
                         {Py_tp_methods, methods},
                         {}};
  PyType_Spec spec{
      "ebb.Adapter", sizeof(Adapter), 0,
      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE, slots};
  const nb::object type = nb::steal(PyType_FromSpec(&spec));
  if (!type) throw nb::python_error();
  m.def("adapter", [type = nb::handle(type.inc_ref())](nb::handle function) { return type(function); });
}

}  // namespace ebb::python
