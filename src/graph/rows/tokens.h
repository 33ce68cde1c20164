#pragma once

#include "core/flat_map.h"
#include "graph/rows/rows.h"

namespace ebb {

/// A mask hides a key if it lowers its score by more than this. Scores that could make up for the first gap
/// are rounded to multiples of 8, and mean nothing. The second takes in the -10000 of older exports.
inline constexpr double kProvenGap = 1e8, kUsualGap = 5e3;

/// Attention's bias and its `keep` mask, either of which may be undefined.
TensorList masks_of(const Node& attention);

/// The rows of a [batch, heads, length, depth] operand of attention: one for each token.
Rows token_rows(const Tensor& operand);

/// Whether the node is attention whose queries and keys could be the same tokens.
bool is_self_attention(const Node& node);

/// Which of a graph's values have a row for each token, and which could be masks.
class TokenMap {
 public:
  /// Inputs after the first `data_inputs` count as weights.
  explicit TokenMap(const Graph& graph, size_t data_inputs = SIZE_MAX);

  /// For a value that follows from self-attention row by row, its rows. Null for any other.
  const Rows* rows_of(const Tensor& x) const;
  /// For such a value, an attention node before it with a mask from the inputs. Null if there is none.
  const Node* masked_by(const Tensor& x) const { return facts_of(x).masked_by; }

  /// Whether x depends on the elements of an input, and not just on sizes and weights.
  bool is_fed(const Tensor& x) const { return facts_of(x).is_fed; }
  /// Whether x can be computed twice at little cost, and with the same result: no product or random number
  /// comes before it.
  bool is_cheap(const Tensor& x) const { return facts_of(x).is_cheap; }

 private:
  struct Facts {
    bool is_fed = false;
    bool is_cheap = true;
    Rows rows = {};
    const Node* masked_by = nullptr;
  };

  const Facts& facts_of(const Tensor& x) const;
  void find_rows(const Node& node, Facts& facts) const;

  FlatMap<const Value*, Facts> facts_;
  const Facts of_constants_ = {};
};

}  // namespace ebb
