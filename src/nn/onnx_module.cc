#include "nn/onnx_module.h"

#include <fnmatch.h>

#include <set>
#include <unordered_map>

#include "core/allocator.h"
#include "core/arithmetic.h"
#include "core/check.h"
#include "ebb/autograd.h"
#include "formats/stored_array.h"
#include "graph/passes/passes.h"
#include "graph/rewrite.h"
#include "graph/tracer.h"
#include "ops/copy.h"
#include "ops/execute.h"
#include "ops/normalization.h"
#include "ops/unary.h"
#include "ops/view.h"
#include "runtime/control_flow.h"
#include "runtime/replay.h"

namespace ebb::nn {
namespace {

Tensor unread(const Type& type) { return make_tensor(std::make_shared<detail::Storage>(), type); }

bool matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

// Models in half precision often end with a cast.
Tensor before_casts(Tensor x) {
  while (const Node* cast = produced_by(x, kCopy)) x = cast->inputs[0];
  return x;
}

void read_constants_of_subgraphs(const Graph& graph) {
  for (const auto& node : graph.nodes) {
    for (const auto& subgraph : subgraphs_of(*node)) {
      rewrite(subgraph->graph, [](const Node& inner) {
        return inner.is(kWeight) ? Tensors{execute_now(kWeight, {}, inner.attrs)[0]} : Tensors();
      });
      read_constants_of_subgraphs(subgraph->graph);
    }
  }
}

}  // namespace

OnnxModule::OnnxModule(const std::string& path, const std::vector<std::string>& freeze) {
  auto [graph, parameters] = import_trainable(path);
  graph_ = std::move(graph);
  stored_ = std::move(parameters);
  for (size_t i = 0; i < graph_.inputs.size() - stored_.size(); ++i) {
    const auto& [name, x] = graph_.inputs[i];
    inputs_.push_back({name, x.dtype(), x.shape()});
  }

  std::set<std::string> unmatched(freeze.begin(), freeze.end());
  for (const auto& [name, type, read] : stored_) {
    bool is_trained = true;
    for (const std::string& pattern : freeze) {
      if (!matches(pattern, name)) continue;
      is_trained = false;
      unmatched.erase(pattern);
    }
    register_parameter(name, unread(type), is_trained);
  }
  if (!unmatched.empty()) {
    fail("the pattern {} matches no parameter{}", quote(*unmatched.begin()),
         stored_.empty() ? ""
                         : fmt::format("; they run from {} to {}", quote(stored_.front().name),
                                       quote(stored_.back().name)));
  }

  const NoGrad no_grad;
  recognize_composites(graph_);
  make_constants_inputs();
}

// As buffers they are held once, however many traces use them.
void OnnxModule::make_constants_inputs() {
  rewrite(graph_, [&](const Node& node) -> Tensors {
    if (!node.is(kWeight)) return {};
    auto [name, type, read, read_part] = node.attrs.as<WeightAttrs>();
    while (name.empty() || find(name)) name += '_';
    register_buffer(name, unread(type), false);
    stored_.push_back({name, type, read});
    return {Tracer(graph_).add_input(name, type)};
  });
}

int64_t OnnxModule::weights_bytes() const {
  int64_t bytes = 0;
  for (const Tensor& x : state()) bytes += round_up(x.nbytes(), kAlignment);
  return bytes;
}

void OnnxModule::load_weights() {
  const std::shared_ptr<detail::Storage> memory = allocate_lasting_storage(weights_bytes());
  std::byte* next = memory->data;
  for (auto& [name, type, read] : stored_) {
    const Tensor elements = Tensor::borrow(next, type.dtype, type.shape.values(), {}, memory);
    std::exchange(read, nullptr)(bytes_in(elements));
    set_data(tensor(name), elements);
    next += round_up(elements.nbytes(), kAlignment);
  }
  read_constants_of_subgraphs(graph_);
}

Tensors OnnxModule::state() const {
  Tensors tensors;
  for (const auto& stored : stored_) tensors.push_back(tensor(stored.name));
  return tensors;
}

Tensor OnnxModule::forward(const Tensor& x) {
  require(graph_.outputs.size() == 1, "the model has {} outputs; use `call`", graph_.outputs.size());
  return forward_all({x})[0];
}

Tensors OnnxModule::forward_all(TensorList inputs) {
  require(inputs.size() == inputs_.size(), "the model takes {} inputs, but {} were given", inputs_.size(),
          inputs.size());
  Tensors all = state();
  all.insert(all.begin(), inputs.begin(), inputs.end());
  return replay(graph_, all);
}

void OnnxModule::skip_final_sigmoid() {
  Tensor& output = graph_.outputs[0].second;
  const Node* reshaping = produced_by(before_casts(output), kReshape);
  const Node* node = produced_by(before_casts(reshaping ? reshaping->inputs[0] : output), kSigmoid);
  if (node) output = node->inputs[0];
  remove_dead_code(graph_);
}

std::optional<int64_t> OnnxModule::skip_final_softmax() {
  Tensor& output = graph_.outputs[0].second;
  const Node* node = produced_by(before_casts(output), kSoftmax);
  if (!node) return std::nullopt;
  const int64_t axis = node->attrs.as<AxisAttrs>().axis;
  output = node->inputs[0];
  remove_dead_code(graph_);
  return axis;
}

ModulePtr from_onnx(const std::string& path, const std::vector<std::string>& freeze) {
  auto module = std::make_shared<OnnxModule>(path, freeze);
  module->load_weights();
  return module;
}

}  // namespace ebb::nn
