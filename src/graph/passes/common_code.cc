#include "core/flat_map.h"
#include "graph/passes/passes.h"
#include "graph/rewrite.h"
#include "graph/tracer.h"

namespace ebb {
namespace {

// The most nodes with the same hash that one is compared with. Attributes have no hash, so nodes that differ
// only in them collide, and without a limit the time could be quadratic.
constexpr size_t kCandidates = 32;

// The bytes of a small constant. Exporters repeat such constants, so they are compared by their contents.
std::optional<std::string_view> small_contents(const Tensor& x) {
  if (!x.has_data() || !x.is_contiguous() || x.numel() > kSmallConstant || x.impl().storage->device)
    return std::nullopt;
  return std::string_view(reinterpret_cast<const char*>(x.bytes()), x.nbytes());
}

bool equal_inputs(const Tensor& a, const Tensor& b) {
  if (same_value(a, b)) return true;
  const auto contents = small_contents(a);
  return contents && contents == small_contents(b) && type_of(a) == type_of(b);
}

size_t hash_of(const Tensor& x) {
  if (const auto contents = small_contents(x)) return std::hash<std::string_view>()(*contents);
  return std::hash<const void*>()(x.has_data() ? static_cast<const void*>(x.bytes()) : value_of(x));
}

size_t hash_of(const Node& node) {
  size_t hash = std::hash<const void*>()(node.op);
  for (const Tensor& x : node.inputs) hash = hash * 0x100000001B3 + hash_of(x);
  return hash;
}

bool equal_nodes(const Node& a, const Node& b) {
  return a.op == b.op && a.attrs == b.attrs &&
         std::equal(a.inputs.begin(), a.inputs.end(), b.inputs.begin(), b.inputs.end(), equal_inputs);
}

}  // namespace

void merge_common_code(Graph& graph) {
  // Each node that is kept links to the one before it that has its hash. Links count from 1.
  struct Kept {
    const Node* node;
    size_t before;
  };
  std::vector<Kept> kept;
  FlatMap<size_t, size_t> latest;
  latest.reserve(graph.nodes.size());
  rewrite(graph, [&](const Node& node) -> Tensors {
    if (!node.op->pure || node.op->dynamic) return {};
    size_t& first = latest[hash_of(node)];
    for (size_t link = first, tried = 0; link != 0 && tried < kCandidates;
         link = kept[link - 1].before, ++tried) {
      if (const Node& other = *kept[link - 1].node; equal_nodes(node, other)) return other.outputs;
    }
    kept.push_back({&node, first});
    first = kept.size();
    return {};
  });
}

}  // namespace ebb
