#include "ebb/autograd.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "autograd/tape.h"
#include "bindings.h"
#include "core/check.h"
#include "ops/transform.h"

namespace ebb::python {
namespace {

Tensors expect_tensors(nb::handle results, std::string_view source) {
  Tensors tensors;
  require(convert(results, tensors), "{} must return tensors or None", source);
  return tensors;
}

/// `forward(needs)` returns the outputs, the saved tensors, the positions of the outputs without gradients,
/// and whether to materialise gradients. `backward(saved, gradients)` returns the inputs' gradients.
Tensors call_function(const std::string& name, TensorList inputs, const nb::callable& forward,
                      const nb::callable& backward) {
  autograd::Function function{name};
  function.forward = [&](autograd::Context& context, TensorList) {
    nb::list needs;
    for (const bool needed : context.needs_input_grad) needs.append(needed);
    const nb::object answer = forward(needs);
    context.saved = expect_tensors(answer[1], name + ".save_for_backward");
    for (const int64_t i : nb::cast<Ints>(answer[2])) context.non_differentiable.push_back(i);
    context.materialize_grads = nb::cast<bool>(answer[3]);
    return expect_tensors(answer[0], name + ".forward");
  };
  function.backward = [name, callback = share(backward)](const auto& context, TensorList gradients) {
    return expect_tensors((*callback)(context.saved, gradients), name + ".backward");
  };
  return function(inputs);
}

}  // namespace

EBB_BINDINGS(m) {
  m.def("is_grad_enabled", &is_grad_enabled);
  m.def("set_grad_enabled", &set_grad_enabled, "mode"_a);
  m.def("requires_grad", [](const Tensor& x) { return x.requires_grad(); });
  m.def("is_leaf", &is_leaf);
  m.def(
      "requires_grad_", [](const Tensor& x, bool flag) { return x.requires_grad_(flag); }, "input"_a,
      "requires_grad"_a = true);
  m.def("detach", [](const Tensor& x) { return x.detach(); }, "input"_a);
  m.def("grad_of", [](const Tensor& x) { return x.grad(); });
  m.def("set_grad", &set_grad, "input"_a, "gradient"_a.none());
  m.def("set_data", &set_data, "input"_a, "source"_a);
  m.def("retain_grad", &retain_grad, "input"_a);
  m.def("step_name", [](const Tensor& x) -> std::optional<std::string> {
    if (is_leaf(x)) return {};
    return std::string(autograd::edge_of(physical(x)).step->name());
  });

  m.def("backward",
        [](TensorList outputs, TensorList gradients, bool retain, bool create, TensorList inputs) {
          autograd::backward(outputs, gradients, {retain, create}, inputs);
        });
  m.def("grad", [](TensorList outputs, TensorList inputs, TensorList gradients, bool retain, bool create,
                   bool allow_unused) {
    return autograd::grad(outputs, inputs, gradients, {retain, create, allow_unused});
  });

  m.def("call_function", &call_function);
  m.def("checkpoint", [](const nb::callable& function, TensorList inputs) {
    const auto run = [callback = share(function)](TensorList arguments) {
      (*callback)(arguments);
      return Tensors();
    };
    checkpoint(run, inputs);
  });
}

}  // namespace ebb::python
