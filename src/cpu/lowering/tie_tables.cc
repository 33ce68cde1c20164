// A table that is both looked up and multiplied by, as a language model's embedding often is, is held once:
// packed for the product, with the lookups reading from that.
#include <unordered_map>

#include "cpu/indexing/packed_lookup.h"
#include "cpu/lowering/lookups.h"
#include "cpu/lowering/lowering.h"
#include "cpu/lowering/weight_copies.h"
#include "cpu/products/fused_linear.h"
#include "ebb/ops/movement.h"
#include "graph/rewrite.h"
#include "ops/apply.h"
#include "ops/movement/copy.h"
#include "ops/movement/view.h"

namespace ebb {
namespace {

using kernels::Packing;

struct Origin {
  Tensor table;
  bool is_transposed = false;
};

// Goes back from a product's matrix through transpositions and widening casts, which keep its values.
Origin origin_of(const Tensor& matrix) {
  Origin origin{matrix};
  while (const Node* node = producer(origin.table)) {
    const bool widens =
        node->is(kCopy) && origin.table.dtype() == DType::kFloat32 && is_half(node->inputs[0].dtype());
    if (!widens && !node->is(kPermute)) break;
    origin.is_transposed ^= !widens && node->attrs.as<PermuteAttrs>().order[0] == 1;
    origin.table = node->inputs[0];
  }
  return origin;
}

class Tie {
 public:
  Tie(Origin origin, FusedLinearAttrs attrs) : origin_(std::move(origin)), attrs_(attrs) {}

  bool is_transposed() const { return origin_.is_transposed; }

  Tensors multiply(const Node& product) {
    FusedLinear linear = FusedLinear::of(product.inputs, product.attrs);
    linear.matrix = packed();
    linear.attrs.packing = attrs_.packing;
    return {linear()};
  }

  Tensors look_up(const Lookup& lookup) {
    const PackedLookupAttrs attrs{lookup.part.table, lookup.part.wraps, attrs_.depth,
                                  attrs_.columns,    attrs_.packing,    origin_.is_transposed};
    return {to(apply(kPackedLookup, {packed(), lookup.ids}, attrs), lookup.table.dtype())};
  }

 private:
  const Tensor& packed() {
    if (packed_) return packed_;
    const Tensor matrix = origin_.is_transposed ? transpose(origin_.table, 0, 1) : origin_.table;
    return packed_ = apply(kPackMatrix, {to(matrix, DType::kFloat32)}, PackAttrs{attrs_.packing});
  }

  Origin origin_;
  FusedLinearAttrs attrs_;
  Tensor packed_;
};

}  // namespace

void tie_tables(Graph& graph, const LoadOptions& options) {
  std::unordered_map<const Value*, std::optional<Tie>> ties;  // For every table that is looked up.
  WeightCopies copies;
  for (const auto& node : graph.nodes) {
    const std::optional<Lookup> lookup = as_rows(*node);
    const Value* table = lookup ? value_of(lookup->table) : nullptr;
    if (table && ties.try_emplace(table).second) copies.add_original(lookup->table);
  }

  std::unordered_map<const Node*, Tie*> products;
  for (const auto& node : graph.nodes) {
    if (!node->is(kFusedLinear)) continue;
    FusedLinearAttrs attrs = node->attrs.as<FusedLinearAttrs>();
    attrs.packing = packing_for(/*rows=*/1, attrs.depth, attrs.columns, options);
    // A lookup must not see rounded weights.
    if (attrs.packing != Packing::kPanels && attrs.packing != Packing::kPaired) continue;
    Origin origin = origin_of(node->inputs[FusedLinear::kMatrix]);
    if (!ties.contains(value_of(origin.table))) {
      origin = {copies.original_of(origin.table, !origin.is_transposed), true};
      if (!origin.table) continue;
    }
    std::optional<Tie>& tie = ties.at(value_of(origin.table));
    if (!tie) tie.emplace(origin, attrs);
    if (tie->is_transposed() == origin.is_transposed) products[node.get()] = &*tie;
  }
  if (products.empty()) return;

  hoist_constants(graph);
  rewrite(graph, [&](const Node& node) -> Tensors {
    if (const auto product = products.find(&node); product != products.end())
      return product->second->multiply(node);
    const std::optional<Lookup> lookup = as_rows(node);
    const auto tie = lookup ? ties.find(value_of(lookup->table)) : ties.end();
    return tie != ties.end() && tie->second ? tie->second->look_up(*lookup) : Tensors();
  });
}

}  // namespace ebb
