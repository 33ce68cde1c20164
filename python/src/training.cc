#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "core/check.h"
#include "ebb/nn/onnx.h"
#include "ebb/train.h"
#include "runtime/report/text.h"

namespace ebb::python {
namespace {

void make_step(CompiledStep* self, Tensors state, const nb::callable& loss, const nb::callable& update,
               const std::string& memory_limit) {
  const auto compute = [held = share(loss)](TensorList batch) {
    Tensor result;
    require(convert((*held)(*to_python(batch)), result) && result, "compile_step: the loss must be a tensor");
    return result;
  };
  const auto apply = [held = share(update)](const Tensor& parameter, const Tensor& gradient) {
    (*held)(wrap(parameter), wrap(gradient.detach()));
  };
  new (self)
      CompiledStep(std::move(state), compute, apply, memory_limit.empty() ? 0 : parse_bytes(memory_limit));
}

}  // namespace

EBB_BINDINGS(m) {
  m.def("from_onnx", &nn::from_onnx, "path"_a, "freeze"_a);
  m.def("forward_all", [](nn::Module& module, TensorList inputs) { return module.forward_all(inputs); });
  nb::class_<CompiledStep>(m, "CompiledStep")
      .def("__init__", &make_step)
      .def("run", &CompiledStep::operator());
}

}  // namespace ebb::python
