#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "ebb/compile.h"
#include "fields.h"
#include "model.h"

namespace ebb::python {
namespace {

Computation calling(const nb::callable& function) {
  return [&function](TensorList inputs) { return nb::cast<Tensors>(function(to_python(inputs))); };
}

}  // namespace

EBB_BINDINGS(m) {
  using Names = std::vector<std::string>;
  using Axes = decltype(TraceOptions::dynamic_axes);
  m.def("compile_model", [](const nb::callable& function, TensorList examples, const Names& inputs,
                            const Names& outputs, const Axes& axes, int threads, bool optimize) {
    return LoadedModel(compile(calling(function), examples, {inputs, outputs, axes},
                               {.threads = threads, .optimize = optimize}));
  });
  m.def("call_model", [](const LoadedModel& loaded, TensorList inputs) {
    Tensors outputs(loaded.output_names.size());
    const nb::gil_scoped_release unlocked;
    loaded.model.run(inputs, outputs);
    return outputs;
  });
  m.def("export_onnx",
        [](const nb::callable& function, TensorList examples, const Names& inputs, const Names& outputs,
           const Axes& axes, const nb::bytes& path, const nb::dict& weights) {
          export_onnx(calling(function), examples, {path.c_str(), path.size()}, {inputs, outputs, axes},
                      named_tensors(weights));
        });
}

}  // namespace ebb::python
