// What the operator tests need to see of the library's insides.

#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>

#include "bindings.h"
#include "graph/tracer.h"
#include "ops/execute.h"
#include "runtime/run/model.h"

namespace ebb::python {
namespace {

struct NameCollector final : KernelObserver {
  void run(const Kernel& kernel, const Call& call) override {
    note(call.op);
    kernel.run(call);
  }
  void note(const Operator& op) override { names.emplace(op.name); }

  std::set<std::string> names;
};

/// Traces `function`, with the first size of its first input as a symbol if asked, and runs the graph.
Tensors run_traced(const nb::callable& function, TensorList inputs, bool symbolic, bool optimize) {
  Graph graph;
  {
    Tracer tracer(graph);
    Tensors arguments;
    for (const Tensor& x : inputs) {
      Type type = type_of(x);
      if (symbolic && arguments.empty() && x.rank() > 0) type.shape[0] = Dim::symbol("n");
      arguments.push_back(tracer.add_input("input" + std::to_string(arguments.size()), std::move(type)));
    }
    for (const Tensor& y : nb::cast<Tensors>(function(arguments))) {
      tracer.add_output("output" + std::to_string(graph.outputs.size()), y);
    }
  }
  Tensors outputs(graph.outputs.size());
  make_model(std::move(graph), {.optimize = optimize}).run(inputs, outputs);
  return outputs;
}

}  // namespace

EBB_BINDINGS(m) {
  m.def("operators_called", [](const nb::callable& function) {
    NameCollector collector;
    const ScopedValue observing(kernel_observer(), &collector);
    function();
    return collector.names;
  });
  m.def("run_traced", &run_traced, "function"_a, "inputs"_a, "symbolic"_a = false, "optimize"_a = true);
}

}  // namespace ebb::python
