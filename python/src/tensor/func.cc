#include "ebb/func.h"

#include "bindings.h"

namespace ebb::python {
namespace {

func::Function on_tensors(const nb::callable& function) {
  return [&function](TensorList inputs) { return nb::cast<Tensors>(function(inputs)); };
}

void warn(const std::string& message) {
  if (PyErr_WarnEx(PyExc_UserWarning, message.c_str(), 1) != 0) throw nb::python_error();
}

}  // namespace

EBB_BINDINGS(m) {
  m.def("vmap", [](const nb::callable& function, TensorList inputs, uint8_t randomness) {
    return func::vmap(on_tensors(function), inputs, {func::VmapOptions::Randomness{randomness}, warn});
  });
  m.def("grad_of_function", [](const nb::callable& function, TensorList inputs) {
    const auto [gradients, outputs] = func::grad(on_tensors(function), inputs);
    return nb::make_tuple(gradients, outputs);
  });
}

}  // namespace ebb::python
