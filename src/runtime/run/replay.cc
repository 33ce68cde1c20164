#include "runtime/run/replay.h"

#include <unordered_map>

#include "core/check.h"
#include "graph/tracer.h"
#include "ops/apply.h"
#include "ops/device.h"
#include "runtime/plan/plan.h"

namespace ebb {
namespace {

void bind_result(const Tensor& declared, const Tensor& result, Bindings& bindings) {
  if (declared.shape() == any_rank()) return;
  bind_symbols(declared.shape(), result.shape(), bindings);
  const Type expected{declared.dtype(), substitute(declared.shape(), bindings)};
  if (type_of(result) != expected) {
    fail("the result is {}, but {} was expected", to_string(type_of(result)), to_string(expected));
  }
}

}  // namespace

Tensors call_again(const Node& node, TensorList in, Bindings& bindings) {
  if (node.is(kReadSizes)) {
    const Shape sizes = read_sizes(in[0]);
    for (size_t i = 0; i < sizes.size(); ++i) bindings[node.defines[i]] = sizes[i];
    return {};
  }
  const Attributes attrs = substitute(node.attrs, bindings);
  if (!node.op->dynamic) return apply_all(*node.op, in, attrs);

  Tensors results = node.op->dynamic(in, attrs);
  require(results.size() == node.outputs.size(), "expected {} results, found {}", node.outputs.size(),
          results.size());
  for (size_t i = 0; i < results.size(); ++i) bind_result(node.outputs[i], results[i], bindings);
  return results;
}

Tensors replay(const Graph& graph, TensorList inputs, Bindings bindings) {
  require(inputs.size() == graph.inputs.size(), "expected {} inputs, found {}", graph.inputs.size(),
          inputs.size());
  bind_inputs(graph, inputs, bindings);
  struct Live {
    Tensor tensor;
    int64_t reads = 0;
  };
  std::unordered_map<const Value*, Live> values;
  for (const auto& node : graph.nodes) {
    for (const Tensor& x : node->inputs) ++values[value_of(x)].reads;
  }
  for (const auto& [name, x] : graph.outputs) ++values[value_of(x)].reads;
  const auto read = [&](const Tensor& x) {
    if (!value_of(x)) return alias(x);
    Live& live = values[value_of(x)];
    return --live.reads == 0 ? std::move(live.tensor) : live.tensor;
  };

  for (size_t i = 0; i < inputs.size(); ++i) values[value_of(graph.inputs[i].second)].tensor = inputs[i];
  auto* tracer = dynamic_cast<Tracer*>(modes().tracer);
  for (const auto& node : graph.nodes) {
    if (tracer) tracer->label(node->name, node->kind);
    Tensors in;
    for (const Tensor& x : node->inputs) in.push_back(read(x));
    // The graph's constants are on the host, and go to the device of the tensors that they meet.
    if (const Backend* device = backend_of(in).device()) {
      for (Tensor& x : in) x = move_to(x, device);
    }
    blaming(node.get(), [&] {
      const Tensors out = call_again(*node, in, bindings);
      for (size_t i = 0; i < out.size(); ++i) values[value_of(node->outputs[i])].tensor = out[i];
    });
  }
  Tensors outputs;
  for (const auto& [name, x] : graph.outputs) outputs.push_back(read(x));
  return outputs;
}

void bind_inputs(const Graph& graph, TensorList inputs, Bindings& bindings) {
  std::map<std::string_view, std::string_view> sources;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, declared] = graph.inputs[i];
    const Shape& expected = declared.shape();
    const Shape& found = inputs[i].shape();
    if (inputs[i].dtype() != declared.dtype()) {
      fail("input {}: expected {}, found {}", quote(name), declared.dtype(), inputs[i].dtype());
    }
    if (expected == any_rank()) continue;
    if (!may_equal(expected, found))
      fail("input {}: expected the shape {}, found {}", quote(name), expected, found);
    for (size_t axis = 0; axis < found.size(); ++axis) {
      const std::string* symbol = symbol_name(expected[axis]);
      if (!symbol) continue;
      const Dim& bound = bindings.emplace(*symbol, found[axis]).first->second;
      const std::string_view source = sources.emplace(*symbol, name).first->second;
      if (bound != found[axis]) {
        fail(
            "input {}: expected the shape {}, found {}, but {} is {} in input {}. "
            "Only a plain run, without a memory limit, lets them differ; otherwise they need different names "
            "in the model",
            quote(name), expected, found, expected[axis], bound, quote(source));
      }
    }
  }
}

void bind_symbols(const Shape& declared, const Shape& found, Bindings& bindings) {
  for (size_t axis = 0; axis < std::min(declared.size(), found.size()); ++axis) {
    if (const std::string* symbol = symbol_name(declared[axis])) bindings.emplace(*symbol, found[axis]);
  }
}

}  // namespace ebb
