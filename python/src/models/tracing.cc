#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <optional>

#include "ebb/compile.h"
#include "fields.h"
#include "interrupts.h"
#include "models/model.h"
#include "ops/elementwise/default_float.h"
#include "ops/interceptor.h"

namespace ebb::python {
namespace {

Computation calling(const nb::callable& function) {
  return [&function](TensorList inputs) {
    const ScopedValue eager_code(tracer_of_eager_code(), modes().tracer);
    return nb::cast<Tensors>(function(to_python(inputs)));
  };
}

}  // namespace

EBB_BINDINGS(m) {
  using Names = std::vector<std::string>;
  using Axes = decltype(TraceOptions::dynamic_axes);
  m.def("compile_model", [](const nb::callable& function, TensorList examples, const Names& inputs,
                            const Names& outputs, const Axes& axes, int threads, bool optimize) {
    std::optional<Model> model;
    interruptibly([&] {
      model = compile(calling(function), examples, {inputs, outputs, axes},
                      {.threads = threads, .optimize = optimize});
    });
    return LoadedModel(std::move(*model));
  });
  m.def("call_model", [](const LoadedModel& loaded, TensorList inputs) {
    Tensors outputs(loaded.output_names.size());
    without_gil([&](const RunOptions& options) { loaded.model.run(inputs, outputs, options); });
    return outputs;
  });
  m.def("export_onnx",
        [](const nb::callable& function, TensorList examples, const Names& inputs, const Names& outputs,
           const Axes& axes, const nb::bytes& path, const nb::dict& weights) {
          interruptibly([&] {
            export_onnx(calling(function), examples, {path.c_str(), path.size()}, {inputs, outputs, axes},
                        named_tensors(weights));
          });
        });
}

}  // namespace ebb::python
