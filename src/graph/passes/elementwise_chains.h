#pragma once

#include <algorithm>
#include <deque>

#include "core/flat_map.h"
#include "graph/rewrite.h"

// Finds connected elementwise operators, for a back end to run as one.
namespace ebb {
namespace chains {

/// Whether x is a number that the chain can hold itself, because it adds no axis to `result`.
inline bool is_embedded(const Tensor& x, const Tensor& result) {
  return x.has_data() && x.numel() == 1 && x.rank() < std::max<int64_t>(result.rank(), 1);
}

/// Elementwise nodes that will be fused, with one output for them all. It grows backwards from its root, the
/// node that makes that output.
template <class Builder>
class Group {
 public:
  explicit Group(const Node& root) : nodes_{&root}, needs_(root.inputs) {}

  size_t size() const { return nodes_.size(); }
  const Node& root() const { return *nodes_[0]; }

  /// Takes in the node if the group is its only user. It must have the group's shape, or its work would be
  /// repeated for every element that it is broadcast to.
  bool try_to_add(const Node& node) {
    const Tensor& x = node.outputs[0];
    if (size() == Builder::kMaxNodes || x.shape() != result().shape()) return false;
    Tensors needs = needs_;
    const auto uses = std::erase_if(needs, [&](const Tensor& need) { return same_value(need, x); });
    needs.insert(needs.end(), node.inputs.begin(), node.inputs.end());
    if (static_cast<int64_t>(uses) != value_of(x)->uses || count_inputs(needs) > Builder::kMaxInputs)
      return false;
    nodes_.push_back(&node);
    needs_ = std::move(needs);
    return true;
  }

  Tensor fuse() const {
    Builder builder;
    std::vector<std::pair<Tensor, typename Builder::Id>> known;
    const auto id_of = [&](const Tensor& x) {
      for (const auto& [value, id] : known) {
        if (same_value(value, x)) return id;
      }
      return known.emplace_back(x, is_embedded(x, result()) ? builder.constant(x) : builder.input(x)).second;
    };
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      std::vector<typename Builder::Id> arguments;
      for (const Tensor& x : (*node)->inputs) arguments.push_back(id_of(x));
      const Tensor& out = (*node)->outputs[0];
      known.emplace_back(out, builder.call(*(*node)->op, (*node)->attrs, arguments, out.dtype()));
    }
    return builder.finish();
  }

 private:
  const Tensor& result() const { return nodes_[0]->outputs[0]; }

  size_t count_inputs(const Tensors& needs) const {
    size_t count = 0;
    for (auto x = needs.begin(); x != needs.end(); ++x) {
      const auto is_same = [&](const Tensor& earlier) { return same_value(earlier, *x); };
      count += !is_embedded(*x, result()) && std::none_of(needs.begin(), x, is_same);
    }
    return count;
  }

  std::vector<const Node*> nodes_;  ///< In reverse order, with the root first.
  Tensors needs_;                   ///< What the nodes read from outside the group, once for each use.
};

/// In the order of their roots.
template <class Builder>
std::deque<Group<Builder>> find_groups(const Graph& graph) {
  std::deque<Group<Builder>> groups;
  FlatMap<const Value*, Group<Builder>*> reader;
  for (auto next = graph.nodes.rbegin(); next != graph.nodes.rend(); ++next) {
    const Node& node = **next;
    if (node.constant || !Builder::accepts(node)) continue;
    Group<Builder>* group = reader[value_of(node.outputs[0])];
    if (!group || !group->try_to_add(node)) group = &groups.emplace_front(node);
    for (const Tensor& x : node.inputs) reader[value_of(x)] = group;
  }
  return groups;
}

}  // namespace chains

/// `Builder` says which nodes it `accepts`, and its `kMaxNodes` and `kMaxInputs`. It is told of one chain
/// through `input`, `constant` and `call`, each of which gives an `Id`. Then `finish` gives the chain's
/// result, or an undefined tensor to leave the nodes as they are.
template <class Builder>
void fuse_chains(Graph& graph) {
  const auto groups = chains::find_groups<Builder>(graph);
  auto next = groups.begin();
  rewrite(graph, [&](const Node& node) -> Tensors {
    if (next == groups.end() || &next->root() != &node) return {};
    const auto& group = *next++;
    const Tensor result = group.size() > 1 ? group.fuse() : Tensor();
    return result ? Tensors{result} : Tensors{};
  });
}

}  // namespace ebb
