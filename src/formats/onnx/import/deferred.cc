#include "formats/onnx/import/context.h"
#include "formats/onnx/import/ml/composites.h"
#include "formats/onnx/import/walk.h"
#include "graph/tracer.h"
#include "ops/execute.h"
#include "ops/interceptor.h"
#include "ops/rules.h"

namespace ebb::onnx {
namespace {

/// An operator's inputs are plain tensors. This records which of them make up one Item.
struct Slot {
  size_t first;
  size_t count;
  int bits;
  bool is_sequence;
  std::optional<Port> composite;

  static Slot pack(const Item& item, Tensors& operands) {
    const size_t first = operands.size();
    if (item.composite) {
      for (const Tensor& part : item.composite->parts()) operands.push_back(part);
      return {.composite = port_of("", *item.composite, first)};
    }
    if (item.tensor) operands.push_back(item.tensor);
    if (item.unrounded) operands.push_back(item.unrounded);
    if (item.sequence) {
      for (const Tensor& element : item.sequence->tensors()) operands.push_back(element);
    }
    return {first, operands.size() - first, item.bits, item.sequence.has_value()};
  }

  Item unpack(Operands in) const {
    if (composite) {
      const Composite value = composite->read(in);
      return value.form == Form::kSequence ? Sequence(unpack_sequence(value)) : item_of(value);
    }
    if (is_sequence) return Sequence(Tensors(in.data() + first, in.data() + first + count));
    Item item(count > 0 ? in[first] : Tensor(), bits);
    if (count > 1) item.unrounded = in[first + 1];
    return item;
  }
};

/// The deferred nodes, and all that is needed to convert them in a run.
struct Region {
  std::shared_ptr<const ModelProto> model;
  BoundAttributes arguments;
  std::vector<const NodeProto*> nodes;
  std::vector<std::pair<std::string_view, Slot>> captures;
  std::vector<std::pair<const TensorProto*, Slot>> stored;
  std::vector<Port> outputs;
  Types types;  ///< Of the outputs' parts.
};

struct DeferredAttrs {
  std::shared_ptr<const Region> region;
};

Types deferred_shape(Operands /*in*/, const Attributes& attrs) {
  return attrs.as<DeferredAttrs>().region->types;
}

Tensors run_deferred(Operands in, const Attributes& attrs) {
  const Region& region = *attrs.as<DeferredAttrs>().region;
  const ScopedValue beside(modes().device, backend_of(in).device());
  const ScopedValue with_constants(copies_host_operands(), true);

  Walk walk{region.model};
  for (const auto& [proto, slot] : region.stored) walk.stored[proto] = slot.unpack(in);
  Scope scope{walk, region.arguments};
  for (const auto& [name, slot] : region.captures) scope.values[name] = slot.unpack(in);

  try {
    if (region.nodes.size() > 1) {
      for (const NodeProto* node : region.nodes) walk_node(*node, scope);
    } else {
      // The runner already puts this node's name in errors, and `walk_node` would do so again.
      const Items results = convert(*region.nodes[0], scope);
      for (size_t i = 0; i < results.size(); ++i) scope.values[region.nodes[0]->outputs[i]] = results[i];
    }
  } catch (const NeedsValues&) {
    fail("it depends on values or ranks that a trace does not know, so it can only be run directly");
  }

  Tensors outputs;
  for (const Port& port : region.outputs) {
    Item result = scope.find(port.name);
    const DType expected = region.types[port.values_at()].dtype;
    if (result.unrounded && expected == DType::kFloat32) result = Item(result.unrounded);
    if (port.is_plain() && !result.is_plain_tensor())
      fail("the output {} is not an ordinary tensor", quote(port.name));
    const Composite value = leaving_value(result, expected);
    if (port_of(port.name, value, port.first) != port)
      fail("the output {} is not of the type that the model declares", quote(port.name));
    if (const DType found = value.values.tensor.dtype(); found != expected)
      fail("the output {} is {}, but the model declares {}", quote(port.name), found, expected);
    for (const Tensor& part : value.parts()) outputs.push_back(part);
  }
  return outputs;
}

/// What the nodes will do is not known, so only their inputs are counted.
Cost deferred_cost(const Usage& usage) {
  Cost cost;
  for (size_t index = 0; index < usage.in.size(); ++index) {
    if (usage.in[index].shape() == any_rank()) continue;
    cost.bytes_read += bytes_of(usage.in[index]);
    if (usage.is_weight[index]) cost.params_bytes += bytes_of(usage.in[index]);
  }
  return cost;
}

constexpr Operator kDeferred{.name = "deferred",
                             .shape = deferred_shape,
                             .cost = deferred_cost,
                             .kernel = {.on_devices = true},
                             .dynamic = run_deferred,
                             .pure = false};

}  // namespace

Tensors defer(std::vector<const NodeProto*> nodes, const Scope& scope, std::vector<Port> outputs,
              const Types& types) {
  Region region{scope.walk.model, scope.arguments, std::move(nodes), {}, {}, std::move(outputs), types};
  Tensors operands;
  std::unordered_set<std::string_view> provided{""};
  std::unordered_set<const FunctionProto*> functions;
  for (const NodeProto* node : region.nodes) {
    for (const std::vector<std::string>* names : {&node->inputs, &node->captures}) {
      for (const std::string& name : *names) {
        if (!provided.insert(name).second) continue;
        region.captures.emplace_back(name, Slot::pack(scope.find(name), operands));
      }
    }
    provided.insert(node->outputs.begin(), node->outputs.end());
    for_each_stored(*node, functions, [&](const TensorProto& proto, const std::string& /*name*/) {
      region.stored.emplace_back(&proto, Slot::pack(scope.walk.stored.at(&proto), operands));
    });
  }
  return apply_all(kDeferred, operands, DeferredAttrs{std::make_shared<const Region>(std::move(region))});
}

}  // namespace ebb::onnx
