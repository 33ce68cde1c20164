#include "ebb/compile.h"

#include <list>
#include <set>

#include "ebb/autograd.h"
#include "ebb/ops/movement.h"
#include "formats/onnx/export/export.h"
#include "graph/rewrite.h"
#include "graph/tracer.h"
#include "ops/accelerator.h"
#include "ops/rules.h"
#include "runtime/run/model.h"

namespace ebb {
namespace {

// Names the inputs and outputs of one trace, and checks that the options fit them.
class Signature {
 public:
  Signature(std::string_view op, const TraceOptions& options) : op_(op), options_(options) {}

  std::vector<std::string> name_all(std::string_view role, std::vector<std::string> names, size_t count) {
    require(names.empty() || names.size() == count, "{}: {} names for {} {}s", op_, names.size(), count,
            role);
    for (size_t i = names.size(); i < count; ++i) {
      names.push_back(count == 1 ? std::string(role) : fmt::format("{}_{}", role, i));
    }
    for (const std::string& name : names) {
      if (name.empty() || !names_.insert(name).second)
        fail("{}: the name {} is empty or used twice", op_, quote(name));
    }
    return names;
  }

  Type open_type(const std::string& name, const Tensor& example) {
    if (!example) fail("{}: the example for {} is not a tensor", op_, quote(name));
    Type type = type_of(example);
    for (const auto& [axis, symbol] : open_axes(name)) {
      require(!symbol.empty(), "{}: a dynamic axis needs a name", op_);
      const Dim& size = example.extent(wrap_axis(op_, axis, example.rank()));
      if (const Dim& first = example_sizes_.emplace(symbol, size).first->second; first != size) {
        fail("{}: the axes named {} have sizes {} and {} in the examples", op_, quote(symbol), first, size);
      }
      type.shape[wrap_axis(op_, axis, example.rank())] = Dim::symbol(symbol);
    }
    return type;
  }

  void check_output(const std::string& name, const Tensor& output) const {
    for (const auto& [axis, symbol] : open_axes(name)) {
      if (output.extent(wrap_axis(op_, axis, output.rank())).is_static()) {
        fail("{}: axis {} of output {} is listed as dynamic, but its shape is {}", op_, axis, quote(name),
             output.shape());
      }
    }
  }

  void check_all_used() const {
    for (const auto& [name, axes] : options_.dynamic_axes) {
      if (!names_.contains(name))
        fail("{}: dynamic_axes lists {}, which is no input or output", op_, quote(name));
    }
  }

 private:
  std::map<int64_t, std::string> open_axes(const std::string& name) const {
    const auto found = options_.dynamic_axes.find(name);
    return found == options_.dynamic_axes.end() ? std::map<int64_t, std::string>() : found->second;
  }

  std::string_view op_;
  const TraceOptions& options_;
  std::set<std::string> names_;
  std::map<std::string, Dim> example_sizes_;
};

Graph trace_graph(std::string_view op, const Computation& computation, TensorList examples,
                  const TraceOptions& options) {
  require(!modes().tracer, "{}: cannot be called inside a trace", op);
  Signature signature(op, options);
  Graph graph;
  {
    Tracer tracer(graph);
    Tensors inputs;
    for (const std::string& name : signature.name_all("input", options.input_names, examples.size())) {
      inputs.push_back(tracer.add_input(name, signature.open_type(name, examples[inputs.size()])));
    }
    const Tensors outputs = computation(inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!same_value(inputs[i], graph.inputs[i].second)) {
        fail("{}: {} is changed in place, which a model never does; clone it first", op,
             quote(graph.inputs[i].first));
      }
    }
    require(!outputs.empty(), "{}: there are no outputs", op);
    const std::vector<std::string> names = signature.name_all("output", options.output_names, outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      tracer.add_output(names[i], outputs[i]);
      signature.check_output(names[i], outputs[i]);
    }
  }
  signature.check_all_used();
  remove_dead_code(graph);
  return graph;
}

// Gives the graph its own copy of every constant. Weights that get packed are copied anyway, so if the others
// stayed shared, further training would change only part of the compiled model.
void copy_constants(Graph& graph) {
  std::multimap<const std::byte*, std::pair<Tensor, Tensor>> copies;
  const auto copy_of = [&](const Tensor& x) {
    if (!x.has_data()) return x;
    for (auto [at, end] = copies.equal_range(x.bytes()); at != end; ++at) {
      if (same_value(at->second.first, x)) return at->second.second;
    }
    return copies.emplace(x.bytes(), std::pair(x, clone(x)))->second.second;
  };
  for (const auto& node : graph.nodes) std::ranges::transform(node->inputs, node->inputs.begin(), copy_of);
  for (auto& [name, x] : graph.outputs) x = copy_of(x);
}

Computation calling(nn::Module& module) {
  return [&module](TensorList inputs) { return module.call(inputs); };
}

}  // namespace

Model compile(const Computation& computation, TensorList examples, const TraceOptions& trace,
              const LoadOptions& options) {
  const NoGrad no_grad;
  Graph graph = trace_graph("compile", computation, examples, trace);
  copy_constants(graph);
  const Backend& of_examples = backend_of(examples);
  return make_model(std::move(graph), options,
                    of_examples.device() ? of_examples : backend_for(options.device));
}

Model compile(nn::Module& module, TensorList examples, const TraceOptions& trace,
              const LoadOptions& options) {
  return compile(calling(module), examples, trace, options);
}

void export_onnx(const Computation& computation, TensorList examples, const std::string& path,
                 const TraceOptions& trace, const NamedTensors& weights) {
  const NoGrad no_grad;
  onnx_export::write_model(trace_graph("export", computation, examples, trace), weights, path);
}

void export_onnx(nn::Module& module, TensorList examples, const std::string& path,
                 const TraceOptions& trace) {
  std::list<ScopedValue<bool>> evaluating;
  module.apply([&](nn::Module& part) {
    if (part.training) evaluating.emplace_back(part.training, false);
  });
  export_onnx(calling(module), examples, path, trace, module.state_dict());
}

}  // namespace ebb
