#include "formats/onnx/import/link.h"

#include <array>
#include <map>
#include <queue>
#include <set>

#include "core/check.h"
#include "core/flat_map.h"
#include "formats/onnx/import/operators/microsoft/channel_block.h"
#include "formats/onnx/import/table.h"
#include "formats/onnx/wire/limits.h"

namespace ebb::onnx {
namespace {

template <class Visit>
void for_each_read(const NodeProto& node, const Visit& visit) {
  for (const std::string& name : node.inputs) {
    if (!name.empty()) visit(name);
  }
  for (const std::string& name : node.captures) visit(name);
}

/// The position of a name that no node defines: an input or an initializer.
constexpr size_t kGiven = SIZE_MAX;

struct Definition {
  size_t position;         ///< Of the node that defines the name, or kGiven.
  bool is_needed = false;  ///< Whether `mark_last_reads`, going backwards, has met a reader.
};
/// Where each name in a graph is defined.
using Definitions = FlatMap<std::string_view, Definition>;

Definitions find_definitions(const GraphProto& graph) {
  Definitions definitions;
  definitions.reserve(graph.nodes.size() + graph.initializers.size());
  const auto define = [&](const std::string& name, size_t position) {
    if (!definitions.insert(name, {position}).second) fail("the value {} is defined twice", quote(name));
  };
  for (const TensorProto& initializer : graph.initializers) definitions.insert(initializer.name, {kGiven});
  for (const ValueInfoProto& input : graph.inputs) {
    require(!input.name.empty(), "an input of the graph has no name");
    define(input.name, kGiven);
  }
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    for (const std::string& name : graph.nodes[position].outputs) {
      if (!name.empty()) define(name, position);
    }
  }
  return definitions;
}

/// Files of IR version 3 list every initializer as an input too.
void drop_initialized_inputs(GraphProto& graph) {
  FlatMap<std::string_view, bool> is_initialized;
  for (const ValueInfoProto& input : graph.inputs) is_initialized[input.name] = false;
  for (const TensorProto& initializer : graph.initializers) {
    if (bool* found = is_initialized.find(initializer.name)) *found = true;
  }
  for (const ValueInfoProto& input : std::exchange(graph.inputs, {}))
    is_initialized.at(input.name) ? graph.fixed_inputs.push_back(input.name) : graph.inputs.push_back(input);
}

/// Names a node on a cycle. `waits` counts each node's inputs that could not be sorted before it. Following
/// such inputs backwards from any node must come round to a node that has been seen.
[[noreturn]] void refuse_cycle(const GraphProto& graph, const Definitions& definitions,
                               const std::vector<size_t>& waits) {
  size_t position = std::ranges::find_if(waits, [](size_t n) { return n > 0; }) - waits.begin();
  for (std::vector<bool> seen(waits.size()); !seen[position];) {
    seen[position] = true;
    for_each_read(graph.nodes[position], [&](const std::string& name) {
      const Definition* found = definitions.find(name);
      if (found && found->position != kGiven && waits[found->position] > 0) position = found->position;
    });
  }
  fail("the graph has a cycle: {} depends on its own output", describe(graph.nodes[position]));
}

/// Kahn's algorithm, taking the earliest ready node, so that what is in order stays so.
void sort_nodes(GraphProto& graph, const Definitions& definitions) {
  const size_t count = graph.nodes.size();
  std::vector<size_t> waits(count);
  std::vector<std::vector<size_t>> readers(count);
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t position = 0; position < count; ++position) {
    for_each_read(graph.nodes[position], [&](const std::string& name) {
      const Definition* found = definitions.find(name);
      if (!found || found->position == kGiven) return;
      readers[found->position].push_back(position);
      ++waits[position];
    });
    if (waits[position] == 0) ready.push(position);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const size_t reader : readers[order.back()]) {
      if (--waits[reader] == 0) ready.push(reader);
    }
  }
  if (order.size() < count) refuse_cycle(graph, definitions, waits);
  std::vector<NodeProto> sorted;
  sorted.reserve(count);
  for (const size_t position : order) sorted.push_back(std::move(graph.nodes[position]));
  graph.nodes = std::move(sorted);
}

/// Notes which node reads each value last, so that a deferred run can free it there. The keys of
/// `definitions` are still valid after a sort, because moving a node does not move its outputs' names.
void mark_last_reads(GraphProto& graph, Definitions& definitions) {
  const auto is_first_need = [&](const std::string& name) {
    Definition* found = definitions.find(name);
    return found && !std::exchange(found->is_needed, true);
  };
  for (const ValueInfoProto& output : graph.outputs) is_first_need(output.name);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for_each_read(*node, [&](const std::string& name) {
      if (is_first_need(name)) node->last_reads.push_back(name);
    });
  }
}

void check_signature(const NodeProto& node, const Converter& converter) {
  const auto [least, most] = converter.inputs;
  const int64_t count = std::ssize(node.inputs);
  if (count < least || count > most) {
    const std::string_view bound = least == most ? "" : count < least ? "at least " : "at most ";
    fail("{}: has {} inputs; expected {}{} at opset {}", describe(node), count, bound,
         count < least ? least : most, node.opset);
  }
  for (int i = 0; i < least; ++i) {
    if (node.inputs[i].empty()) fail("{}: input {} is required, but omitted", describe(node), i);
  }
  for (const AttributeProto& attribute : node.attributes) {
    // Tools leave their own marks under names that start with an underscore.
    if (converter.understands(attribute.name) || attribute.name.starts_with('_')) continue;
    fail("{}: attribute {} is not supported at opset {}; expected {}", describe(node), quote(attribute.name),
         node.opset, converter.attributes.empty() ? "none" : "one of: " + std::string(converter.attributes));
  }
}

class Linker {
 public:
  explicit Linker(ModelProto& model) : model_(model), model_opsets_(by_domain(model.opsets)) {
    for (FunctionProto& function : model.functions) {
      functions_[{function.domain, function.name, function.overload}].proto = &function;
    }
  }

  void run() {
    require(!model_.opsets.empty(), "the model imports no opset, so it may be truncated");
    const Expansion whole = resolve(model_.graph, model_opsets_, 0);
    refuse_unsupported();
    require(whole.nodes <= kMaxNodes,
            "with its functions written out the model has more than {} nodes, which is the limit", kMaxNodes);
    require(whole.entries <= kMaxEntries,
            "with its functions written out the model has more than {} entries, which is the limit",
            kMaxEntries);
    for (const auto& [key, function] : functions_) {
      if (function.expansion) arrange(function.proto->body, nullptr);
    }
    arrange(model_.graph, nullptr);
  }

 private:
  using Opsets = std::map<std::string_view, int64_t>;

  /// The size that a graph would have with its subgraphs counted and its calls inlined.
  struct Expansion {
    int64_t nodes = 0;
    int64_t entries = 0;
    int nesting = 0;

    void include(const Expansion& inner) {
      nodes = std::min(nodes + inner.nodes, kMaxNodes + 1);
      entries = std::min(entries + inner.entries, kMaxEntries + 1);
      nesting = std::max(nesting, inner.nesting + 1);
    }
  };

  struct Function {
    FunctionProto* proto = nullptr;
    bool entered = false;
    std::optional<Expansion> expansion;
  };

  static Opsets by_domain(const std::vector<Opset>& list) {
    Opsets opsets;
    for (const auto& [domain, version] : list) opsets[domain] = version;
    const int64_t version = opsets.contains("") ? opsets[""] : kNewestOpset;
    require(version <= kNewestOpset, "the model uses opset {}; Ebb reads opsets {} to {}", version,
            kOldestOpset, kNewestOpset);
    return opsets;
  }

  static void check_nesting(int depth) {
    require(depth <= kMaxNesting, "subgraphs and functions are nested more than {} deep, which is the limit",
            kMaxNesting);
  }

  Expansion resolve(GraphProto& graph, const Opsets& opsets, int depth) {
    check_nesting(depth);
    Expansion expansion{std::ssize(graph.nodes), std::ssize(graph.initializers) + std::ssize(graph.outputs)};
    for (NodeProto& node : graph.nodes) {
      expansion.entries += std::ssize(node.inputs) + std::ssize(node.outputs) + std::ssize(node.attributes);
      const auto function = functions_.find({node.domain, node.op_type, node.overload});
      if (function == functions_.end()) {
        find_operator(node, opsets);
      } else {
        node.function = function->second.proto;
        expansion.include(resolve(function->second, depth + 1));
      }
      for (AttributeProto& attribute : node.attributes) {
        if (!attribute.graph) continue;
        if (node.function) fail("{}: passing a graph to a function is not supported", describe(node));
        expansion.include(resolve(*attribute.graph, opsets, depth + 1));
      }
    }
    check_nesting(depth + expansion.nesting);
    return expansion;
  }

  Expansion resolve(Function& function, int depth) {
    if (function.expansion) return *function.expansion;
    FunctionProto& proto = *function.proto;
    if (std::exchange(function.entered, true)) fail("function {} calls itself", quote(proto.name));
    for (const AttributeProto& attribute : proto.defaults) {
      if (attribute.graph) fail("function {}: a graph as a default is not supported", quote(proto.name));
    }
    return function.expansion.emplace(resolve(proto.body, by_domain(proto.opsets), depth));
  }

  void find_operator(NodeProto& node, const Opsets& opsets) {
    const std::string name = node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
    const Opsets& imports = opsets.contains(node.domain) ? opsets : model_opsets_;
    // ONNX Runtime's optimiser adds its operators without always importing their domain, which has one
    // version.
    node.opset = imports.contains(node.domain) ? imports.at(node.domain) : node.domain.empty() ? 0 : 1;
    node.converter = find_converter(name, node.opset);
    if (!node.converter) unsupported_.try_emplace({name, node.opset}, &node);
  }

  void refuse_unsupported() const {
    if (unsupported_.empty()) return;
    std::string list;
    for (const auto& [key, node] : unsupported_) {
      list += fmt::format("{}{} (opset {}, node {})", list.empty() ? "" : ", ", printable(key.first),
                          key.second, quote(node->name));
    }
    fail("unsupported operator{}: {}", unsupported_.size() == 1 ? "" : "s", list);
  }

  /// Checks and sorts a graph. For a subgraph, names that it reads but does not define are added to
  /// `captures`. For any other graph `captures` is null, and they are errors.
  static void arrange(GraphProto& graph, std::set<std::string>* captures) {
    drop_initialized_inputs(graph);
    add_channel_block(graph);
    Definitions definitions = find_definitions(graph);
    bool is_sorted = true;
    const auto is_found = [&](const std::string& name, size_t reader) {
      if (const Definition* found = definitions.find(name)) {
        is_sorted &= found->position == kGiven || found->position < reader;
        return true;
      }
      if (captures) captures->insert(name);
      return captures != nullptr;
    };
    for (size_t position = 0; position < graph.nodes.size(); ++position) {
      NodeProto& node = graph.nodes[position];
      if (node.converter) check_signature(node, *node.converter);
      std::set<std::string> inner;
      for (AttributeProto& attribute : node.attributes) {
        if (attribute.graph) arrange(*attribute.graph, &inner);
      }
      node.captures.assign(inner.begin(), inner.end());
      for_each_read(node, [&](const std::string& name) {
        if (!is_found(name, position)) fail("{}: reads {}, which is undefined", describe(node), quote(name));
      });
    }
    for (const ValueInfoProto& output : graph.outputs) {
      if (!is_found(output.name, graph.nodes.size()))
        fail("the output {} is undefined: no node produces it", quote(output.name));
    }
    if (!is_sorted) sort_nodes(graph, definitions);
    mark_last_reads(graph, definitions);
  }

  ModelProto& model_;
  Opsets model_opsets_;
  /// By domain, name and overload.
  std::map<std::array<std::string_view, 3>, Function> functions_;
  /// The first node of each operator and opset.
  std::map<std::pair<std::string, int64_t>, const NodeProto*> unsupported_;
};

}  // namespace

void link(ModelProto& model) { Linker(model).run(); }

std::string describe(const NodeProto& node) {
  return fmt::format("node {} ({})", quote(node.name), printable(node.op_type));
}

}  // namespace ebb::onnx
