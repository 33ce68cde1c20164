#include "nn/onnx_module.h"

#include "core/allocator.h"
#include "core/arithmetic.h"
#include "core/check.h"
#include "ebb/autograd.h"
#include "ebb/ops/in_place.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/view.h"
#include "formats/stored_array.h"
#include "graph/passes/passes.h"
#include "graph/rewrite.h"
#include "graph/tracer.h"
#include "ops/backend.h"
#include "ops/execute.h"
#include "ops/in_place.h"
#include "runtime/run/control_flow.h"
#include "runtime/run/replay.h"

namespace ebb::nn {
namespace {

Tensor unread(const Type& type) { return make_tensor(std::make_shared<detail::Storage>(), type); }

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

OnnxModule::OnnxModule(const std::string& path, const onnx::Selection& selection) try {
  inventory_ = take_inventory(source_.emplace(path), selection);
  for (const onnx::Entry& entry : inventory_.entries) {
    if (entry.is_parameter()) add_member(entry);
  }
  for (const onnx::Entry& entry : inventory_.entries) {
    if (entry.is_tracked) add_member(entry);
  }
  add_variant(import_trainable(*source_, inventory_));
  if (inventory_.inference_edits) add_variant(import_trainable(*source_, inventory_, /*trains=*/false));

  const std::vector<std::optional<DType>>& halves = variants_[0].half_inputs;
  for (size_t i = 0; i < halves.size(); ++i) {
    const auto& [name, x] = graph().inputs[i];
    inputs_.push_back({name, halves[i].value_or(x.dtype()), x.shape()});
  }
} catch (const Error&) {
  rethrow_within(printable(path));
}

void OnnxModule::add_member(const onnx::Entry& entry) {
  const Tensor x = unread(held_type(entry));
  entry.is_tracked ? register_buffer(entry.name, x) : register_parameter(entry.name, x, entry.changes());
  state_.push_back({entry.name, entry.type.dtype, entry.read});
}

void OnnxModule::add_member(const std::string& name, const Type& type, WeightReader read, bool is_trained) {
  const auto place = is_trained ? state_.begin() + std::ssize(named_parameters()) : state_.end();
  is_trained ? register_parameter(name, unread(type), true) : register_buffer(name, unread(type), false);
  state_.insert(place, {name, type.dtype, std::move(read)});
}

void OnnxModule::replace_member(const std::string& name, const Shape& shape, WeightReader read) {
  const Tensor member = tensor(name);
  const bool is_trained = member.requires_grad();
  take_elements(member, unread({member.dtype(), shape}));
  member.impl().history = nullptr;  // It knows the old shape.
  member.requires_grad_(is_trained);
  std::ranges::find(state_, name, &Unread::name)->read = std::move(read);
}

size_t OnnxModule::variant_of(const Graph& graph) const { return &graph == &variants_[0].graph ? 0 : 1; }

Tensor OnnxModule::input_for(const Graph& graph, const std::string& name) const {
  const std::vector<std::string>& members = variants_[variant_of(graph)].members;
  const auto found = std::ranges::find(members, name);
  return found == members.end() ? Tensor() : graph.inputs[inputs_.size() + (found - members.begin())].second;
}

Tensor OnnxModule::new_input_for(Graph& graph, const std::string& name) {
  std::vector<std::string>& members = variants_[variant_of(graph)].members;
  if (const auto found = std::ranges::find(members, name); found != members.end()) {
    graph.inputs.erase(graph.inputs.begin() + std::ssize(inputs_) + (found - members.begin()));
    members.erase(found);
  }
  return Tracer(graph).add_input(members.emplace_back(name), type_of(tensor(name)));
}

void OnnxModule::add_variant(onnx::TrainableGraph imported) {
  Variant& variant = variants_.emplace_back(Variant{std::move(imported)});
  for (const size_t entry : variant.bound) variant.members.push_back(inventory_.entries[entry].name);
  const NoGrad no_grad;
  recognize_composites(variant.graph);
  // As buffers, large constants are held once, however many traces use them.
  rewrite(variant.graph, [&](const Node& node) -> Tensors {
    if (!node.is(kWeight)) return {};
    const auto& weight = node.attrs.as<WeightAttrs>();
    std::string name = weight.name;
    while (name.empty() || find(name)) name += '_';
    register_buffer(name, unread(weight.type), false);
    state_.push_back({name, weight.type.dtype, weight.read});
    return {Tracer(variant.graph).add_input(variant.members.emplace_back(name), weight.type)};
  });
}

int64_t OnnxModule::weights_bytes() const {
  int64_t bytes = 0;
  for (const Tensor& x : state()) bytes += round_up(x.nbytes(), kAlignment);
  return bytes;
}

void OnnxModule::load_weights(const Backend* device) {
  const std::shared_ptr<detail::Storage> memory =
      (device ? *device : cpu_backend()).allocate(weights_bytes(), Lifetime::kArena);
  std::byte* next = memory->data;
  for (auto& [name, stored, read] : state_) {
    const Tensor member = tensor(name);
    const Tensor elements = Tensor::borrow(next, member.dtype(), member.sizes(), {}, memory);
    elements.impl().storage->device = device;
    write_from_host(elements,
                    [&](const Tensor& x) { read_widening(x, stored, std::exchange(read, nullptr)); });
    set_data(member, elements);
    next += round_up(elements.nbytes(), kAlignment);
  }
  for (const Variant& variant : variants_) read_constants_of_subgraphs(variant.graph);
}

void OnnxModule::forget_file() {
  source_.reset();
  for (onnx::Entry& entry : inventory_.entries) entry.read = nullptr;
}

std::vector<Graph*> OnnxModule::graphs() {
  std::vector<Graph*> graphs;
  for (Variant& variant : variants_) graphs.push_back(&variant.graph);
  return graphs;
}

Tensors OnnxModule::state() const {
  Tensors tensors;
  for (const Unread& member : state_) tensors.push_back(tensor(member.name));
  return tensors;
}

Tensors OnnxModule::compute(TensorList inputs, TensorList added) {
  require(inputs.size() == inputs_.size(), "the model takes {} inputs, but {} were given", inputs_.size(),
          inputs.size());
  const Variant& variant = training ? variants_.front() : variants_.back();
  Tensors all(inputs.begin(), inputs.end());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!variant.half_inputs[i]) continue;
    require(all[i].dtype() == inputs_[i].dtype, "input {}: expected {}, found {}", quote(inputs_[i].name),
            inputs_[i].dtype, all[i].dtype());
    all[i] = ebb::to(all[i], DType::kFloat32);
  }
  for (const std::string& name : variant.members) all.push_back(tensor(name));
  all.insert(all.end(), added.begin(), added.end());

  Tensors outputs = replay(variant.graph, all);
  const size_t own = variant.half_outputs.size();
  const NoGrad no_grad;
  for (size_t i = 0; i < variant.updated.size(); ++i)
    copy_(tensor(inventory_.entries[variant.updated[i]].name), outputs[own + i]);
  outputs.resize(own);
  return outputs;
}

Tensors OnnxModule::forward_all(TensorList inputs) {
  Tensors outputs = compute(inputs);
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = contiguous(ebb::to(outputs[i], variants_[0].half_outputs[i].value_or(outputs[i].dtype())));
  return outputs;
}

Tensor OnnxModule::forward(const Tensor& x) {
  const size_t outputs = variants_[0].half_outputs.size();
  require(outputs == 1, "the model has {} outputs; use `call`", outputs);
  return forward_all({x})[0];
}

// Converts a state dict that was saved under first_rule.cc. Such a dict names parameters as the file does,
// has one for all uses of a stored tensor, and may lack some, which keep their present values. A key that
// this module does not train is left in, to be reported as unexpected.
void OnnxModule::upgrade_state(NamedTensors& state, const std::string& prefix) const {
  std::map<std::string, Tensor> old;
  for (const auto& [name, value] : state) {
    if (name.starts_with(prefix)) old.emplace(name.substr(prefix.size()), value);
  }
  const auto is_current = [&](const auto& member) { return old.contains(member.first); };
  const NamedTensors own = state_dict();
  const auto has_name = [](const auto& entry, const std::string& name) { return entry.first == name; };
  if (old.empty() || !std::ranges::equal(old, inventory_.first_rule_names, has_name) ||
      (own.size() == old.size() && std::ranges::all_of(own, is_current))) {
    return;
  }
  NamedTensors upgraded;
  std::set<std::string> used;
  for (const onnx::Entry& entry : inventory_.entries) {
    if (!entry.is_parameter() && !entry.is_tracked) continue;
    const auto saved = old.find(entry.stored_name);
    upgraded.emplace_back(prefix + entry.name, saved == old.end() ? tensor(entry.name) : saved->second);
    used.insert(prefix + entry.stored_name);
  }
  std::erase_if(state, [&](const auto& entry) { return used.contains(entry.first); });
  state.insert(state.end(), upgraded.begin(), upgraded.end());
}

onnx::PlannedCopy OnnxModule::plan_copy(const std::string& path, Override raw_data_of) const {
  const NoGrad no_grad;
  onnx::Editor editor(*source_);
  editor.apply(inventory_.inference_edits ? *inventory_.inference_edits : inventory_.edits);
  for (const onnx::Entry& entry : inventory_.entries) {
    for (const onnx::Entry::Place& place : entry.places) {
      const Tensor x = tensor(entry.name);
      if (std::optional<onnx::Encoding> raw = raw_data_of(entry, place)) {
        editor.set_raw_data(place.proto, std::move(*raw));
      } else {
        editor.set_elements(place.proto, place.is_transposed ? transpose(squeeze(x), 0, 1) : x);
      }
    }
  }
  return editor.plan_copy(path);
}

ModulePtr from_onnx(const std::string& path, const std::vector<std::string>& freeze,
                    const std::vector<std::string>& train, const std::vector<std::string>& untie) {
  auto module = std::make_shared<OnnxModule>(path, onnx::Selection{freeze, train, untie});
  module->load_weights();
  module->forget_file();
  return module;
}

}  // namespace ebb::nn
