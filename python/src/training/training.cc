#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "core/check.h"
#include "core/units.h"
#include "ebb/nn/onnx.h"
#include "ebb/ops/fake_quantize.h"
#include "ebb/train.h"
#include "interrupts.h"
#include "ops/elementwise/default_float.h"
#include "ops/interceptor.h"

namespace ebb::python {
namespace {

void make_step(CompiledStep* self, Tensors state, const nb::callable& loss, const nb::callable& update,
               const std::string& memory_limit, int64_t kept_bytes) {
  const auto compute = [held = share(loss)](TensorList batch) {
    Tensor result;
    const ScopedValue eager_code(tracer_of_eager_code(), modes().tracer);
    require(convert((*held)(*to_python(batch)), result) && result, "compile_step: the loss must be a tensor");
    return result;
  };
  const auto apply = [held = share(update)](const Tensor& parameter, const Tensor& gradient) {
    (*held)(wrap(parameter), wrap(gradient.detach()));
  };
  new (self) CompiledStep(std::move(state), compute, apply,
                          memory_limit.empty() ? 0 : parse_bytes(memory_limit), kept_bytes);
}

}  // namespace

EBB_BINDINGS(m) {
  m.def("fake_quantize_per_tensor_affine", &fake_quantize_per_tensor_affine, "input"_a, "scale"_a,
        "zero_point"_a, "quant_min"_a, "quant_max"_a);
  m.def("fake_quantize_per_channel_affine", &fake_quantize_per_channel_affine, "input"_a, "scale"_a,
        "zero_point"_a, "axis"_a, "quant_min"_a, "quant_max"_a);
  m.def("fake_quantize_half", &fake_quantize_half, "input"_a);
  m.def(
      "from_onnx",
      [](const std::string& path, const std::vector<std::string>& freeze,
         const std::vector<std::string>& train, const std::vector<std::string>& untie) {
        nn::ModulePtr module;
        interruptibly([&] { module = nn::from_onnx(path, freeze, train, untie); });
        return module;
      },
      "path"_a, "freeze"_a, "train"_a, "untie"_a);
  m.def("forward_all", [](nn::Module& module, TensorList inputs) { return module.forward_all(inputs); });
  nb::class_<CompiledStep>(m, "CompiledStep")
      .def("__init__", &make_step)
      .def("run", &CompiledStep::operator());
}

}  // namespace ebb::python
