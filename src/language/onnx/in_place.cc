#include "language/onnx/in_place.h"

#include <map>

#include "ebb/ops/elementwise.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "graph/passes/passes.h"
#include "graph/rewrite.h"
#include "graph/tracer.h"
#include "language/onnx/many_samples.h"
#include "language/onnx/position_function.h"
#include "language/onnx/wanted_rows.h"
#include "ops/indexing/indexing.h"
#include "ops/movement/concat.h"
#include "ops/movement/copy.h"
#include "ops/movement/view.h"
#include "ops/products/attention.h"
#include "ops/products/blocks.h"
#include "ops/products/cached_attention.h"
#include "runtime/run/control_flow.h"
#include "runtime/run/replay.h"

namespace ebb::language {
namespace {

void insist(bool condition) {
  if (!condition) throw MustRunAsWritten();
}

// What x is, apart from its floating dtype and from reshapes that cancel.
Tensor origin_of(const Tensor& x) {
  Tensor origin = x;
  for (Tensor at = x; is_floating(at.dtype()); at = producer(at)->inputs[0]) {
    if (at.shape() == x.shape()) origin = at;
    if (!produced_by(at, kCopy) && !produced_by(at, kReshape)) break;
  }
  return origin;
}

CacheLayout layout_for(const ExportedStep& step) {
  const Tensor& first = step.pasts[0];
  insist(first.dtype() == DType::kFloat32 || is_half(first.dtype()));
  insist(
      std::ranges::all_of(step.pasts, [&](const Tensor& past) { return type_of(past) == type_of(first); }));
  // The error of float16 keys and values is negligible beside that of activations rounded to bytes.
  const bool is_low_bit = std::ranges::any_of(step.graph.nodes, [](const auto& node) {
    const auto* attrs = node->attrs.template find<BlockAttrs>();
    return attrs && attrs->rounds_input;
  });
  const bool in_halves = first.dtype() == DType::kFloat16 || (is_low_bit && first.dtype() == DType::kFloat32);
  return {std::ssize(step.pasts) / 2, first.size(1), first.size(3),
          in_halves ? DType::kFloat16 : DType::kFloat32};
}

class InPlaceRewriter {
 public:
  InPlaceRewriter(ExportedStep& step, const KeyValueCache& cache, NetworkInfo& info)
      : step_(step), cache_(cache), info_(info) {
    Tracer tracer(step.graph);
    if (!step.positions) step.positions = tracer.add_input("", {DType::kInt64, {samples_, 1}});
    places = tracer.add_input("", {DType::kInt64, {samples_, 2}});
    is_long = tracer.add_input("", {DType::kInt64, {samples_}});
  }

  void run() {
    Graph& graph = step_.graph;
    recognize_composites(graph);
    for (size_t i = 1; i < graph.outputs.size(); ++i) presents_.push_back(origin_of(graph.outputs[i].second));
    graph.outputs.resize(1);
    rewrite(graph, [&](const Node& node) -> Tensors {
      if (node.is(kAttention)) return {replace_written_attention(node)};
      return node.is(kGroupedAttention) ? Tensors{replace_grouped_attention(node)} : Tensors();
    });
    rewrite(graph, [&](const Node& node) { return replace_position(node); });
    rewrite(graph, [&](const Node& node) { return node.is(kIndexSelect) ? replace_table(node) : Tensors(); });
    remove_dead_code(graph);

    const auto is_unused = [](const Tensor& x) { return !x || value_of(x)->uses == 0; };
    insist(is_unused(step_.mask) && std::ranges::all_of(step_.pasts, is_unused));
    for (const auto& node : graph.nodes) {
      insist(!node->op->dynamic);
      for_each_symbol(node->attrs, [](const std::string& symbol) { insist(symbol == kSamplesSymbol); });
    }
  }

  Tensor places;
  Tensor is_long;  ///< 1 or 0.

 private:
  PositionFunction function_for(const Tensor& x) const {
    const std::optional<PositionFunction> function = PositionFunction::of(step_, x);
    if (!function) throw MustRunAsWritten();
    return *function;
  }

  // Attention.

  // The layer whose pasts and presents these are.
  int64_t layer_of(const std::array<Tensor, 2>& pasts, const std::array<Tensor, 2>& presents) const {
    const auto matches = [&](size_t first, size_t kind) {
      return same_value(origin_of(pasts[kind]), step_.pasts[first + kind]) &&
             same_value(origin_of(presents[kind]), presents_[first + kind]);
    };
    for (size_t first = 0; first < step_.pasts.size(); first += 2) {
      if (matches(first, 0) && matches(first, 1)) return static_cast<int64_t>(first / 2);
    }
    throw MustRunAsWritten();
  }

  // How many positions, counting back from its own, a mask lets a token see. It must hide all the earlier
  // ones, and change the scores of none. A mask is a bias, or says which scores are kept.
  static int64_t positions_seen(const PositionFunction& function, int64_t position) {
    const Tensor mask = function.at(position);
    const int64_t length = position + 1;
    if (mask.numel() > 1) insist(mask.size(-1) == length);
    const std::vector<float> elements = mask.to_vector<float>();
    const bool is_bias = mask.dtype() != DType::kBool;
    const auto is_seen = [&](float element) { return (element == 0) == is_bias; };
    const auto width = std::min(std::ssize(elements), length);
    const int64_t hidden =
        std::find_if(elements.begin(), elements.begin() + width, is_seen) - elements.begin();
    insist(hidden < width);
    for (int64_t i = 0; i < std::ssize(elements); ++i)
      insist(i % width < hidden ? !is_bias || elements[i] <= kHidingBias : is_seen(elements[i]));
    return length - hidden;
  }

  // The context, if the mask hides nothing or is undefined.
  int64_t window_of(const Tensor& mask) {
    if (!mask) return cache_.context();
    if (value_of(mask) && windows_.contains(value_of(mask))) return windows_[value_of(mask)];
    const PositionFunction function = function_for(mask);
    const int64_t window = positions_seen(function, cache_.context() - 1);
    std::vector<int64_t> positions = telling_positions(cache_.context());
    positions.insert(positions.end(), {window - 1, std::min(window, cache_.context() - 1)});
    for (const int64_t position : positions)
      insist(positions_seen(function, position) == std::min(position + 1, window));
    return windows_[value_of(mask)] = window;
  }

  Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& cos,
                const Tensor& sin, CachedAttentionAttrs attrs) {
    insist(query.dtype() == DType::kFloat32 && query.extent(0) == samples_);
    const auto rows = [&](const Tensor& x) {
      const Dim width = x.shape().without(0).numel();
      insist(x.extent(0) == samples_ && width.is_static());
      return reshape(to(x, DType::kFloat32), {samples_, width});
    };
    attrs.cache = cache_.slots();
    const Tensor result = cached_attention(rows(query), rows(key), rows(value), places, cos ? rows(cos) : cos,
                                           sin ? rows(sin) : sin, std::move(attrs));
    info_.attention_macs += 2 * result.size(1);
    return reshape(result, query.shape());
  }

  Tensor replace_grouped_attention(const Node& node) {
    using enum GroupedAttention::Input;
    const Tensors& in = node.inputs;
    CachedAttentionAttrs attrs = node.attrs.as<CachedAttentionAttrs>();
    attrs.layer = layer_of({in[kPastKey], in[kPastValue]}, {in[kPastKey], in[kPastValue]});
    attrs.window = std::min(attrs.window > 0 ? attrs.window : INT64_MAX, window_of(in[kBias]));
    return attend(in[kQuery], in[kKey], in[kValue], in[kCos], in[kSin], attrs);
  }

  // Attention on keys and values that are each a past followed by the new token's.
  Tensor replace_written_attention(const Node& node) {
    using enum AttentionAttrs::Input;
    const Tensors& in = node.inputs;
    const auto& written = node.attrs.as<AttentionAttrs>();
    const auto parts_of = [](const Tensor& x) -> const Tensors& {
      const Node* join = produced_by(origin_of(x), kConcat);
      if (!join || join->inputs.size() != 2 || axis_of(join->attrs) != 2 || join->inputs[1].extent(2) != 1)
        throw MustRunAsWritten();
      return join->inputs;
    };
    const Tensors& keys = parts_of(in[kKey]);
    const Tensors& values = parts_of(in[kValue]);
    insist(!written.causal && in[kQuery].extent(2) == 1);
    const int64_t kept = window_of(in[kKeep]);
    insist(kept == cache_.context() || written.fill <= kHidingBias);
    return attend(in[kQuery], keys[1], values[1], {}, {},
                  {.layer = layer_of({keys[0], values[0]}, {in[kKey], in[kValue]}),
                   .scale = written.scale,
                   .window = std::min(kept, window_of(in[kBias]))});
  }

  // Positions.

  // An integer for each sample that is its position plus a constant, such as the sum of its mask.
  Tensors replace_position(const Node& node) const {
    if (node.outputs.size() != 1) return {};
    const Tensor& x = node.outputs[0];
    if (!is_integer(x.dtype()) || x.shape().numel() != samples_) return {};
    const std::optional<PositionFunction> function = PositionFunction::of(step_, x);
    if (!function) return {};
    const int64_t offset = function->at(0).to_vector<int64_t>()[0];
    if (offset < -kLargestOffset || offset > kLargestOffset) return {};
    for (const int64_t position : telling_positions(cache_.context())) {
      const std::vector<int64_t> found = function->at(position).to_vector<int64_t>();
      if (found != std::vector<int64_t>(found.size(), position + offset)) return {};
    }
    return {to(reshape(offset == 0 ? step_.positions : step_.positions + offset, x.shape()), x.dtype())};
  }

  // A lookup in a table of rotations that depends on the length of the text.
  Tensors replace_table(const Node& lookup) {
    const Tensor& table = lookup.inputs[0];
    const Tensor& index = lookup.inputs[1];
    if (axis_of(lookup.attrs) != 0 || !same_value(source_of(index), step_.positions)) return {};
    // Older exporters first cut the table to that length.
    if (const Node* cut = produced_by(table, kSlice)) {
      const auto& slice = cut->attrs.as<SliceAttrs>();
      if (slice.axis != 0 || slice.start != 0 || slice.step != 1) return {};
      return {index_select(cut->inputs[0], 0, index)};
    }

    // LongRoPE has one table for short texts, and one for long ones.
    const Node* choice = producer(table);
    if (!choice || subgraphs_of(*choice).size() != 2) return {};
    const PositionFunction condition = function_for(choice->inputs[0]);
    const bool at_start = condition.at(0).item<bool>();
    const auto is_short = [&](int64_t position) { return condition.at(position).item<bool>() == at_start; };
    int64_t longest_short = 1;
    for (int64_t last = cache_.context(); longest_short < last;) {
      const int64_t middle = (longest_short + last) / 2;
      is_short(middle) ? longest_short = middle + 1 : last = middle;
    }
    for (const int64_t position : telling_positions(cache_.context()))
      insist(is_short(position) == (position < longest_short));
    const Tensor short_table = branch_of(*choice, at_start)[value_of(table)->index];
    if (longest_short == cache_.context()) return {index_select(short_table, 0, index)};

    insist(short_table.size(0) >= longest_short &&
           (info_.longest_short == 0 || info_.longest_short == longest_short));
    info_.longest_short = longest_short;
    const Tensor both = cat({short_table, branch_of(*choice, !at_start)[value_of(table)->index]});
    return {index_select(both, 0, index + reshape(is_long, index.shape()) * short_table.size(0))};
  }

  static Tensor source_of(Tensor x) {
    while (produced_by(x, kCopy) || produced_by(x, kReshape)) x = producer(x)->inputs[0];
    return x;
  }

  // The results of a branch, which must be constants.
  static Tensors branch_of(const Node& choice, bool condition) {
    const auto branches = subgraphs_of(choice);
    const size_t first = 1 + (condition ? 0 : branches[0]->graph.inputs.size());
    const Graph& branch = branches[condition ? 0 : 1]->graph;
    const Tensors results = replay(branch, TensorList(choice.inputs).subspan(first, branch.inputs.size()));
    insist(std::ranges::all_of(results, is_constant));
    return results;
  }

  static constexpr float kHidingBias = -1e4;  // The mildest that exporters use.
  static constexpr int64_t kLargestOffset = 1 << 20;

  ExportedStep& step_;
  const KeyValueCache& cache_;
  NetworkInfo& info_;
  const Dim samples_ = step_.ids.extent(0);
  Tensors presents_;                         // By past.
  std::map<const Value*, int64_t> windows_;  // By mask.
};

}  // namespace

CachedStep cache_in_place(ExportedStep step, int64_t context, NetworkInfo& info) {
  CachedStep cached{.cache = std::make_unique<KeyValueCache>(layout_for(step), context)};
  InPlaceRewriter rewriter(step, *cached.cache, info);
  rewriter.run();

  const Dim rows = Dim::symbol(kSamplesSymbol);
  Tensors fed{step.ids, step.positions, rewriter.places, rewriter.is_long};
  if (step.ids.extent(0) == 1) {
    insist(step.graph.outputs[0].second.extent(0) == 1);
    Graph many = for_many_samples(step.graph, fed);
    for (size_t i = 0; i < fed.size(); ++i) fed[i] = many.inputs[i].second;
    step.graph = std::move(many);
  }
  const Tensor& logits = step.graph.outputs[0].second;
  insist(logits.extent(0) == rows && logits.shape().numel() == rows * logits.extent(-1));
  cached.mixes_rows = mixes_rows(step.graph);
  cached.write_extras = [](TensorList extras, int64_t row, int64_t /*position*/, bool is_long) {
    extras[0].data<int64_t>()[row] = is_long ? 1 : 0;
  };
  cached.graph.import_bytes = step.graph.import_bytes;

  Tracer tracer(cached.graph);
  const Tensor ids = tracer.add_input("ids", {DType::kInt64, {rows}});
  const Tensor places = tracer.add_input("places", {DType::kInt64, {rows, 2}});
  const Tensor wanted = tracer.add_input("wanted", {DType::kInt64, {Dim::symbol("wanted")}});
  const Tensor is_long = tracer.add_input("is_long", {DType::kInt64, {rows}});
  const Tensor found = replay_for_rows(step.graph,
                                       {{value_of(fed[0]), to(unsqueeze(ids, 1), fed[0].dtype())},
                                        {value_of(fed[1]), to(narrow(places, 1, 1, 1), fed[1].dtype())},
                                        {value_of(fed[2]), places},
                                        {value_of(fed[3]), is_long}},
                                       wanted, tracer);
  tracer.add_output("logits", to(reshape(found, {wanted.extent(0), logits.extent(-1)}), DType::kFloat32));
  return cached;
}

}  // namespace ebb::language
