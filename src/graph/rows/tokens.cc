#include "graph/rows/tokens.h"

#include "core/sizes/symbolic.h"
#include "ops/products/attention.h"

namespace ebb {
namespace {

bool multiplies(const Node& node) {
  if (!node.op->cost || node.op->function) return false;
  const SmallVector<bool, 8> is_weight(node.inputs.size());
  return node.op->cost({node.inputs, node.outputs, node.attrs, is_weight}).macs != 0;
}

}  // namespace

TensorList masks_of(const Node& attention) {
  return TensorList(attention.inputs).subspan(AttentionAttrs::kBias, 2);
}

Rows token_rows(const Tensor& operand) {
  const RowFactor position{2, operand.extent(2)};
  return operand.extent(0) == 1 ? Rows{position} : Rows{{0, operand.extent(0)}, position};
}

bool is_self_attention(const Node& node) {
  if (!node.is(kAttention) || node.constant) return false;
  const Tensor& query = node.inputs[AttentionAttrs::kQuery];
  const auto matches = [&](size_t input) { return token_rows(node.inputs[input]) == token_rows(query); };
  return query.extent(0) != 0 && !known_less(query.extent(2), 2) && matches(AttentionAttrs::kKey) &&
         matches(AttentionAttrs::kValue);
}

TokenMap::TokenMap(const Graph& graph, size_t data_inputs) {
  facts_.reserve(graph.nodes.size());
  for (size_t i = 0; i < std::min(data_inputs, graph.inputs.size()); ++i)
    facts_[value_of(graph.inputs[i].second)].is_fed = true;
  for (const auto& node : graph.nodes) {
    if (node->constant) continue;
    Facts facts;
    for (const Tensor& x : node->inputs) {
      facts.is_fed |= is_fed(x);
      facts.is_cheap &= is_cheap(x);
    }
    // A dynamic node's results are kept for the next phase of the run, as the inputs are for the first.
    facts.is_cheap = node->op->dynamic || (facts.is_cheap && node->op->pure && !multiplies(*node));
    for (const Tensor& x : node->outputs) facts_[value_of(x)] = facts;
    find_rows(*node, facts);
    if (!facts.rows.empty()) facts_[value_of(node->outputs[0])] = std::move(facts);
  }
}

void TokenMap::find_rows(const Node& node, Facts& facts) const {
  if (is_self_attention(node)) {
    const Tensor& query = node.inputs[AttentionAttrs::kQuery];
    facts.rows = token_rows(query);
    if (facts_of(query).rows == facts.rows) facts.masked_by = masked_by(query);
    if (std::ranges::any_of(masks_of(node), [&](const Tensor& x) { return is_fed(x); }))
      facts.masked_by = &node;
    return;
  }
  for (size_t i = 0; i < node.inputs.size() && !facts.masked_by; ++i) {
    const Facts& input = facts_of(node.inputs[i]);
    if (input.rows.empty()) continue;
    // In cross-attention each query has its own row, although the sequences' keys differ.
    const bool is_query =
        node.is(kAttention) && i == AttentionAttrs::kQuery && input.rows == token_rows(node.inputs[i]);
    if (std::optional<Rows> rows = is_query ? input.rows : rows_after(node, i, input.rows)) {
      facts.rows = std::move(*rows);
      facts.masked_by = input.masked_by;
    }
  }
}

const Rows* TokenMap::rows_of(const Tensor& x) const {
  const Rows& rows = facts_of(x).rows;
  return rows.empty() ? nullptr : &rows;
}

const TokenMap::Facts& TokenMap::facts_of(const Tensor& x) const {
  const Facts* facts = facts_.find(value_of(x));
  return facts ? *facts : of_constants_;
}

}  // namespace ebb
