// The nodes that work on packed tokens are a RowRegion, which self-attention joins too. It ends at *exits*:
// nodes that read only some of the tokens, such as a slice, a product with a mask, or attention whose queries
// are not packed. Which tokens those are, and which others they see, is worked out by each run,
// unless the caller gives the spans.
#include <map>
#include <set>

#include "ebb/ops/creation.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/view.h"
#include "graph/passes/passes.h"
#include "graph/rewrite.h"
#include "graph/rows/given_spans.h"
#include "graph/rows/part_heads.h"
#include "graph/rows/passes.h"
#include "graph/rows/region.h"
#include "graph/rows/tokens.h"
#include "graph/rows/unpad_ends.h"
#include "ops/elementwise/binary.h"
#include "ops/indexing/indexing.h"
#include "ops/movement/copy.h"
#include "ops/products/integer_products.h"
#include "ops/products/products.h"
#include "ops/products/span_attention.h"

namespace ebb {
namespace {

// All masks are computed before the first layer, so one for each layer would take too much memory.
constexpr size_t kMostDistinctMasks = 4;

// A tensor that is zero wherever x is, and is no larger.
Tensor before_expansion(Tensor x) {
  while (produced_by(x, kExpand) || produced_by(x, kCopy)) x = producer(x)->inputs[0];
  return x;
}

// Where all of self-attention's queries are needed, the masked keys and values are still not. Gathering the
// others pays only before a large product.
bool has_wide_keys(const Node& attention) {
  constexpr int64_t kLeastWidth = 256;
  const Tensor& key = attention.inputs[AttentionAttrs::kKey];
  return known_less_equal(kLeastWidth, key.extent(1) * key.extent(3));
}

// A node that reads only some of the tokens of one input.
struct Exit {
  size_t input;
  Rows rows;
  Tensor chooser = {};  ///< The index or the mask that says which. A slice has none.
};

class Packer {
 public:
  Packer(Graph& graph, const Node& first_attention, const TokenMap& tokens, bool is_asked,
         const GivenSpans* given)
      : graph_(graph),
        tokens_(tokens),
        region_(graph),
        is_asked_(is_asked),
        given_(given),
        batch_(first_attention.outputs[0].extent(0)),
        length_(first_attention.outputs[0].extent(2)),
        heads_rows_(token_rows(first_attention.outputs[0])) {}

  bool run() {
    const auto is_this_batch = [&](const auto& input) {
      return input.second.shape() == Shape{batch_, length_};
    };
    if (given_ && std::ranges::none_of(std::span(graph_.inputs).first(given_->data_inputs), is_this_batch))
      return false;
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) find_needs(**node);
    region_.trim();
    if (!collect_choosers() || (!given_ && !hoist_choosers())) return false;
    if (given_) first_member_ = graph_.nodes[first_].get();
    region_.rebuild([&](Node& node) { return visit(node); });
    return true;
  }

 private:
  bool are_tokens(const Rows& rows) const {
    return std::ranges::equal(rows, heads_rows_, {}, &RowFactor::extent, &RowFactor::extent);
  }

  // Whether the node is attention over this batch's tokens, with masks that allow packing.
  bool attends_to_tokens(const Node& node) const {
    const auto is_cheap = [&](const Tensor& x) { return tokens_.is_cheap(x); };
    return node.is(kAttention) && !node.constant && node.outputs[0].extent(0) == batch_ &&
           token_rows(node.inputs[AttentionAttrs::kKey]) == heads_rows_ &&
           token_rows(node.inputs[AttentionAttrs::kValue]) == heads_rows_ &&
           (given_ ? hides_padding(node) : std::ranges::all_of(masks_of(node), is_cheap));
  }

  // Given spans are not widened, so whatever reads the packed tokens must keep within them by itself.

  bool hides_padding(const Node& attention) const {
    return std::ranges::any_of(masks_of(attention), [&](const Tensor& x) { return tokens_.is_fed(x); }) &&
           (!attention.inputs[AttentionAttrs::kKeep] ||
            attention.attrs.as<AttentionAttrs>().fill < -kUsualGap);
  }

  bool avoids_padding(const Node& node, const Exit& exit) const {
    if (exit.chooser) return tokens_.is_fed(exit.chooser);
    return node.attrs.as<SliceAttrs>().start == 0 && node.attrs.as<SliceAttrs>().length == 1;
  }

  // Whether `mask` comes from the inputs, and has one element for each token of x.
  bool is_token_mask(const Tensor& mask, const Tensor& x, const Rows& rows) const {
    if (!tokens_.is_fed(mask) || !tokens_.is_cheap(mask) || mask.rank() > x.rank()) return false;
    for (int64_t axis = x.rank() - mask.rank(); axis < x.rank(); ++axis) {
      if (mask.extent(axis - x.rank()) != 1 && !std::ranges::count(rows, axis, &RowFactor::axis))
        return false;
    }
    return true;
  }

  std::optional<Exit> exit_through(const Node& node, size_t input) const {
    const Tensor& x = node.inputs[input];
    const Rows* rows = tokens_.rows_of(x);
    if (!rows || !are_tokens(*rows)) return {};
    const int64_t position_axis = rows->back().axis;
    if (node.is(kSlice)) {
      if (node.attrs.as<SliceAttrs>().axis == position_axis) return Exit{input, *rows};
    } else if (node.is(kIndexSelect) || node.is(kGather)) {
      if (input == 0 && axis_of(node.attrs) == position_axis && tokens_.is_cheap(node.inputs[1]))
        return Exit{input, *rows, node.inputs[1]};
    } else if (node.is(kMul) || (node.is(kWhere) && input > 0)) {
      const Tensor& given = node.inputs[node.is(kMul) ? 1 - input : 0];
      // The other branch of `where` is read at the zeros, which a conversion may add to.
      const Tensor mask = input == 2 ? unexpanded_condition(given) : before_expansion(given);
      if (is_token_mask(mask, x, *rows)) return Exit{input, *rows, mask};
    } else if (node.is(kMatmul) && input == 1 && position_axis == x.rank() - 2 &&
               rows->front().axis <= position_axis) {
      const Tensor& weights = node.inputs[0];
      if (tokens_.is_fed(weights) && tokens_.is_cheap(weights) && weights.rank() >= 2 &&
          weights.extent(-2) == 1)
        return Exit{input, *rows, weights};
    }
    return {};
  }

  static Tensor unexpanded_condition(Tensor x) {
    while (produced_by(x, kExpand)) x = producer(x)->inputs[0];
    return x;
  }

  // DeBERTa computes a bias from its queries and keys. What that gives for padding is never read, so the
  // nodes that serve nothing but a bias are exits. Returns whether this is one of them.
  bool exit_to_bias(const Node& node) {
    const auto only_biases = [&](const Tensor& x) { return bias_uses_[value_of(x)] == value_of(x)->uses; };
    if (!given_ || node.outputs.empty() || !std::ranges::all_of(node.outputs, only_biases)) return false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Rows* rows = tokens_.rows_of(node.inputs[i]);
      if (rows && are_tokens(*rows)) {
        region_.need(node.inputs[i], {&packed_, *rows});
        exits_.emplace(&node, Exit{i, *rows});
      } else {
        region_.need(node.inputs[i], {});
        ++bias_uses_[value_of(node.inputs[i])];
      }
    }
    return true;
  }

  void find_needs(const Node& node) {
    if (exit_to_bias(node)) return;
    const RowRegion::Need* need =
        node.is(kQuantizeDynamically) && !is_asked_ ? nullptr : region_.need_of(node);
    if (need && need->rows == heads_rows_ && is_self_attention(node) && attends_to_tokens(node)) {
      RowSources sources(node.inputs.size());
      for (size_t i = 0; i < AttentionAttrs::kBias; ++i) sources[i] = {node.inputs[i].shape(), heads_rows_};
      ++bias_uses_[value_of(node.inputs[AttentionAttrs::kBias])];
      return region_.join(node, std::move(sources));
    }
    if (auto sources = need && !node.is(kAttention) ? sources_of_rows(node, need->rows) : std::nullopt)
      return region_.join(node, std::move(*sources));

    const bool is_key_exit =
        attends_to_tokens(node) && (!is_self_attention(node) || has_wide_keys(node)) &&
        !node.attrs.as<AttentionAttrs>().causal &&
        std::ranges::any_of(masks_of(node), [&](const Tensor& x) { return tokens_.is_fed(x); });
    if (is_key_exit) key_exits_.insert(&node);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (is_key_exit && (i == AttentionAttrs::kKey || i == AttentionAttrs::kValue)) {
        region_.need(node.inputs[i], {&packed_, heads_rows_});
      } else if (const std::optional<Exit> exit = exit_through(node, i);
                 exit && (!given_ || avoids_padding(node, *exit))) {
        region_.need(node.inputs[i], {&packed_, exit->rows});
        exits_.emplace(&node, *exit);
      } else {
        region_.need(node.inputs[i], {});
      }
    }
  }

  bool is_packed(const Tensor& x) const { return region_.is_member(producer(x)); }

  void add_masks(const Node& attention, bool has_token_queries) {
    const auto& attrs = attention.attrs.as<AttentionAttrs>();
    const TokenSpansAttrs::Mask mask{attrs.fill, attrs.causal, has_token_queries};
    for (size_t i = 0; i < mask_settings_.size(); ++i) {
      if (mask_settings_[i] == mask &&
          std::ranges::equal(TensorList(masks_).subspan(2 * i, 2), masks_of(attention), same_value))
        return;
    }
    mask_settings_.push_back(mask);
    for (const Tensor& x : masks_of(attention)) masks_.push_back(x);
  }

  // Drops the exits that read nothing packed, and lists the masks. Returns whether packing can pay.
  bool collect_choosers() {
    std::erase_if(exits_,
                  [&](const auto& exit) { return !is_packed(exit.first->inputs[exit.second.input]); });
    std::erase_if(key_exits_, [&](const Node* node) {
      return !is_packed(node->inputs[AttentionAttrs::kKey]) &&
             !is_packed(node->inputs[AttentionAttrs::kValue]);
    });
    bool has_masked_layer = false;
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      const Node& node = *graph_.nodes[i];
      const bool is_member = region_.is_member(&node);
      if (!is_member && !exits_.contains(&node) && !key_exits_.contains(&node)) continue;
      first_ = std::min(first_, i);
      end_ = i + 1;
      const auto [exit, last] = exits_.equal_range(&node);
      std::for_each(exit, last, [&](const auto& entry) { ordered_exits_.emplace_back(entry); });
      if (!node.is(kAttention)) continue;
      add_masks(node, is_member);
      if (!given_ && mask_settings_.size() > kMostDistinctMasks) return false;
      has_masked_layer |= tokens_.masked_by(node.outputs[0]) == &node;
    }
    return has_masked_layer;
  }

  // Moves the nodes behind the masks and the exits' choosers before the first member. Packed tokens cannot
  // pass from one phase of a run to the next, so this fails if a phase ends among the members.
  bool hoist_choosers() {
    const std::span window(graph_.nodes.begin() + static_cast<ptrdiff_t>(first_), end_ - first_);
    if (std::ranges::any_of(window, [](const auto& node) { return node->op->dynamic != nullptr; }))
      return false;
    std::set<const Node*> early;
    for (const Tensor& x : masks_) early.insert(producer(x));
    for (const auto& [node, exit] : ordered_exits_) early.insert(producer(exit.chooser));
    for (auto node = window.rbegin(); node != window.rend(); ++node) {
      if (!early.contains(node->get())) continue;
      // A range that is taken over packed tokens, or an exit's result, is not known that early.
      if (region_.is_member(node->get()) || exits_.contains(node->get())) return false;
      for (const Tensor& x : (*node)->inputs) early.insert(producer(x));
    }
    first_member_ = window.front().get();
    std::ranges::stable_partition(window, [&](const auto& node) { return early.contains(node.get()); });
    return true;
  }

  // The numbers of the tokens that an exit reads, among which -1 stands for none. They come from doing to the
  // tokens' numbers what the exit does to the tokens.
  Tensor tokens_read(const Node& node, const Exit& exit) const {
    const Shape& shape = node.inputs[exit.input].shape();
    const Tensor numbers = along_rows(arange(0, batch_ * length_), {shape, exit.rows});
    if (node.is(kSlice)) return apply(kSlice, {numbers}, node.attrs);
    if (node.is(kIndexSelect)) return apply(kIndexSelect, {numbers, exit.chooser}, node.attrs);
    if (node.is(kGather)) return apply(kGather, {expand(numbers, shape), exit.chooser}, node.attrs);
    const Tensor is_set = exit.chooser.dtype() == DType::kBool ? exit.chooser : ne(exit.chooser, 0);
    if (exit.input == 2) return where(is_set, -1, numbers);
    return where(is_set, node.is(kMatmul) ? swapped(numbers) : numbers, -1);
  }

  Tensor spans_from_masks(const Dim& rows) const {
    Tensors wanted;
    for (const auto& [node, exit] : ordered_exits_) wanted.push_back(flatten(tokens_read(*node, exit)));
    Tensors in{wanted.empty() ? Tensor() : cat(wanted)};
    in.insert(in.end(), masks_.begin(), masks_.end());
    return apply(kTokenSpans, in,
                 TokenSpansAttrs{batch_, length_, is_asked_ ? kUsualGap : kProvenGap, mask_settings_,
                                 *symbol_name(rows)});
  }

  void find_spans() {
    const Dim rows = given_ ? given_->rows : Tracer::new_symbol();
    spans_ = given_ ? reshape(given_->spans, {batch_, 3}) : spans_from_masks(rows);
    const Tensors indices = apply_all(kTokenIndices, {spans_}, ShapeAttrs{{rows, length_}});
    packed_.index = indices[0];
    row_of_token_ = indices[1];
  }

  Tensor attend(const Node& node, Tensors in, bool has_token_queries) const {
    in.push_back(spans_);
    return apply(kSpanAttention, in,
                 SpanAttentionAttrs{node.attrs.as<AttentionAttrs>(), length_, has_token_queries});
  }

  Tensors visit(Node& node) {
    if (&node == first_member_) find_spans();
    if (region_.is_member(&node) && node.is(kAttention)) {
      region_.set_twin(node, attend(node, region_.twin_inputs(node), true));
    } else if (region_.is_member(&node)) {
      Tensors outputs = region_.add_twin(node);
      outputs[0] = {};  // The others are the range of a dynamic quantisation.
      return outputs;
    } else if (key_exits_.contains(&node)) {
      Tensors in = node.inputs;
      for (const size_t i : {AttentionAttrs::kKey, AttentionAttrs::kValue})
        in[i] = region_.selected(in[i], packed_, {in[i].shape(), heads_rows_});
      return {attend(node, in, false)};
    }
    for (auto [entry, last] = exits_.equal_range(&node); entry != last; ++entry) {
      Tensor& x = node.inputs[entry->second.input];
      x = stable_handle(
          restore_rows(region_.twin_of(x), packed_.count(), {x.shape(), entry->second.rows}, row_of_token_));
    }
    return {};
  }

  Graph& graph_;
  const TokenMap& tokens_;
  RowRegion region_;
  const bool is_asked_;
  const GivenSpans* const given_;
  const Dim batch_, length_;
  const Rows heads_rows_;  ///< The tokens, as attention's operands have them.

  std::map<const Value*, int64_t> bias_uses_;  ///< Those that lead only to the bias of packed attention.
  std::multimap<const Node*, Exit> exits_;
  std::vector<std::pair<const Node*, Exit>> ordered_exits_;  ///< As in the graph.
  std::set<const Node*> key_exits_;                          ///< Attention whose queries are not packed.
  Tensors masks_;                                            ///< Two for each of `mask_settings_`.
  std::vector<TokenSpansAttrs::Mask> mask_settings_;
  size_t first_ = SIZE_MAX, end_ = 0;  ///< Of the nodes from the first member to the last exit.
  const Node* first_member_ = nullptr;

  RowSelection packed_;
  Tensor spans_, row_of_token_;
};

bool has_mask(const Node& node) {
  return is_self_attention(node) &&
         std::ranges::any_of(masks_of(node), [](const Tensor& x) { return x && !is_constant(x); });
}

bool pack_if_masked(Graph& graph, bool is_asked, const GivenSpans* given) {
  if (std::ranges::none_of(graph.nodes, [](const auto& node) { return has_mask(*node); }) ||
      std::ranges::any_of(graph.nodes, [](const auto& node) { return node->is(kTokenSpans); }))
    return false;
  merge_common_code(graph);  // Each layer may have come with its own copy of the mask.
  const TokenMap tokens(graph, given ? given->data_inputs : SIZE_MAX);
  const auto first = std::ranges::find_if(graph.nodes, [&](const auto& node) {
    return node->is(kAttention) && tokens.masked_by(node->outputs[0]) == node.get();
  });
  if (first == graph.nodes.end()) return false;
  const bool is_packed = Packer(graph, **first, tokens, is_asked, given).run();
  simplify_views(graph);
  merge_common_code(graph);
  return is_packed;
}

}  // namespace

void pack_tokens(Graph& graph, bool is_asked) { pack_if_masked(graph, is_asked, nullptr); }

bool pack_given_spans(Graph& graph, const GivenSpans& given) {
  part_heads(graph);
  fuse_attention(graph);
  simplify_views(graph);
  const bool is_packed = pack_if_masked(graph, false, &given);
  unpad_ends(graph);
  return is_packed;
}

}  // namespace ebb
