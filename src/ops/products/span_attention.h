#pragma once

#include "ops/products/attention.h"

// Attention over a batch without its padding. Only `pack_tokens` makes these operators.
//
// Of each sequence one *span* of consecutive tokens is kept: the shortest that has the tokens which are
// wanted, and every key that a query of the span can see. A hole in a mask is therefore computed, and stays
// masked. The spans lie one after another as the *rows* of a batch of one. There may be more rows than they
// fill; the spare ones repeat the first, so that they change no range of values.
namespace ebb {

struct TokenSpan {
  int64_t first, end;  ///< Positions in its sequence. Never empty, unless the sequence is.
  int64_t row;         ///< Of the token at `first`.

  int64_t size() const { return end - first; }
};

struct TokenSpansAttrs {
  struct Mask {
    double fill;
    bool causal;
    /// Otherwise its queries are not packed, and are all wanted.
    bool has_token_queries;

    bool operator==(const Mask&) const = default;
  };

  Dim batch, length;
  double gap;  ///< A key is hidden if its mask lies this far below the largest of its row.
  std::vector<Mask> masks;
  /// The symbol for the number of rows. The runtime binds it, to at most batch * length.
  std::string rows;

  void visit_dims(DimVisitor visit) { visit(batch, length); }
};

/// Takes a vector of the wanted tokens, as sequence * length + position or -1 for none, and then attention's
/// `bias` and `keep` for each mask. Any of them may be undefined. Gives a TokenSpan for each sequence as
/// int64 [batch, 3], and how many tokens lie outside the spans.
extern const Operator kTokenSpans;

/// From the spans, and ShapeAttrs {rows, length}: the token of each row, and the row of each token. A token
/// outside its sequence's span gets the nearest row of that span, so no sequence can affect another.
extern const Operator kTokenIndices;

struct SpanAttentionAttrs {
  static constexpr size_t kSpans = AttentionAttrs::kKeep + 1;

  AttentionAttrs attention;
  Dim length;
  /// Whether the query and the result are packed like the key and the value, or have the batch's own shape.
  bool has_token_queries;

  bool operator==(const SpanAttentionAttrs&) const = default;
  void visit_dims(DimVisitor visit) { visit(length); }
};

/// kAttention within each span, from (query, key, value, bias, keep, spans). Packed operands are
/// [1, heads, rows, depth]. The masks keep the shape that they have for the whole batch.
extern const Operator kSpanAttention;

// Its gradient is "span_attention_backward". That takes the same inputs, then the result's gradient, and then
// the bias once more if that needs a gradient too. It gives those of the query, the key and the value, and
// for such a bias that of all the scores. There may be no spare rows, and `keep` must give its keys no
// weight.

}  // namespace ebb
