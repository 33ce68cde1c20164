#include <cmath>

#include "ebb/ops/elementwise.h"
#include "graph/passes/passes.h"
#include "graph/rewrite.h"
#include "ops/apply.h"
#include "ops/elementwise/binary.h"
#include "ops/indexing/indexing.h"
#include "ops/movement/concat.h"
#include "ops/movement/pad.h"
#include "ops/movement/view.h"
#include "ops/normalization/normalization.h"
#include "ops/products/attention.h"
#include "ops/products/products.h"

// Recognises softmax(masks(scale * Q K^T)) V, in the spellings that exporters have for it.
namespace ebb {
namespace {

// Exporters add a position bias and a mask or two; the limit keeps the search linear.
constexpr int kMostMasks = 4;

// Strips multiplications by constant scalars from x, and gathers them in `scale`.
Tensor unscaled(Tensor x, double& scale) {
  while (true) {
    const Node* node = fusible(x, kMul) ? producer(x) : fusible(x, kDiv);
    if (!node) return x;
    const size_t side = node->is(kMul) && scalar_value(node->inputs[0]) ? 1 : 0;
    const std::optional<double> value = scalar_value(node->inputs[1 - side]);
    if (!value || node->inputs[side].shape() != x.shape()) return x;
    const double product = node->is(kMul) ? scale * *value : scale / *value;
    if (!(std::abs(product) > 1e-12 && std::abs(product) < 1e12)) return x;
    scale = product;
    x = node->inputs[side];
  }
}

// The input of a transposition of the last two axes, if x is one.
Tensor transposed_from(const Tensor& x) {
  const Node* node = produced_by(x, kPermute);
  if (!node || x.rank() < 2) return {};
  const Ints& order = node->attrs.as<PermuteAttrs>().order;
  const bool swaps_last = order.back() == x.rank() - 2 && order[x.rank() - 2] == x.rank() - 1;
  return swaps_last && std::is_sorted(order.begin(), order.end() - 2) ? node->inputs[0] : Tensor();
}

// The key, given its transpose. One exporter merges batch and heads just to transpose the key; that is undone
// here, since it would cost a copy.
Tensor key_from(const Tensor& columns) {
  if (Tensor key = transposed_from(columns)) return key;
  if (const Node* unmerging = produced_by(columns, kReshape)) {
    const Tensor merged = transposed_from(unmerging->inputs[0]);
    const Node* merging = merged ? produced_by(merged, kReshape) : nullptr;
    Shape shape = columns.shape();
    std::swap(shape[shape.rank() - 2], shape.back());
    if (merging && merging->inputs[0].shape().numel() == shape.numel() &&
        merged.extent(-1) == columns.extent(-2) && merged.extent(-2) == columns.extent(-1)) {
      const Tensor& source = merging->inputs[0];  // Of five axes, if its heads are repeated.
      return source.shape() == shape ? source : reshape(source, shape);
    }
  }
  return transpose(columns, -2, -1);
}

// If x repeats each head of some [batch, heads, 1, length, depth] tensor, that tensor.
Tensor repeated_heads(const Tensor& x) {
  const Node* merging = produced_by(x, kReshape);
  const Node* repeating = merging ? produced_by(merging->inputs[0], kExpand) : nullptr;
  if (!repeating || x.rank() != 4 || repeating->outputs[0].rank() != 5) return {};
  const Tensor& source = repeating->inputs[0];
  const Shape& grouped = repeating->outputs[0].shape();
  const bool only_repeats = source.shape() == grouped.with(2, 1);
  return only_repeats && x.shape() == grouped.without(2).with(1, grouped[1] * grouped[2]) ? source : Tensor();
}

// The input of a reshape that nothing else uses, if that only regroups the axes before the last two.
Tensor regrouped_from(const Tensor& x) {
  const Tensor source = has_one_use(x) ? argument_of(x, kReshape) : Tensor();
  if (!source || x.rank() < 3 || source.rank() < 3) return {};
  return source.extent(-1) == x.extent(-1) && source.extent(-2) == x.extent(-2) ? source : Tensor();
}

// Whether x holds elements of a product, as the scores of relative positions do.
bool is_rearranged_product(const Tensor& x) {
  constexpr int kMostSteps = 10;
  const Node* node = producer(x);
  for (int i = 0; i < kMostSteps && node; ++i) {
    if (!node->op->view && !node->is(kPad) && !node->is(kGather) && !node->is(kConcat)) break;
    node = producer(node->inputs[node->is(kConcat) ? node->inputs.size() - 1 : 0]);
  }
  return node && node->is(kMatmul);
}

// What lies between the first product and the softmax, outermost first.
struct Masking {
  struct Step {
    Tensor mask;   ///< A bias, or with `fill` a condition.
    Shape scores;  ///< The shape in which it is applied.
    double scale;  ///< What the scores are multiplied by after it.
    std::optional<double> fill;
    bool fills_where_true = false;
  };

  /// Looks for the product behind `scores`, and changes nothing if there is none.
  bool match(Tensor scores, double factor, bool has_regrouped) {
    scores = unscaled(scores, factor);
    // Some exports multiply with batch and heads merged, and separate them just to apply the masks.
    if (const Tensor source = regrouped_from(scores)) {
      scores = unscaled(source, factor);
      has_regrouped = true;
    }
    product = fusible(scores, kMatmul);
    if (product) {
      scale = factor;
      is_regrouped = has_regrouped;
      return true;
    }
    if (steps.size() == kMostMasks) return false;
    const auto through = [&](const Tensor& inner, const Tensor& mask, std::optional<double> fill = {},
                             bool fills_where_true = false) {
      // A mask is so large that a scale would round it differently on the other side of the sum.
      if (factor != 1 && (fill || !is_rearranged_product(mask))) return false;
      steps.push_back({mask, scores.shape(), factor, fill, fills_where_true});
      if (match(inner, factor, has_regrouped)) return true;
      steps.pop_back();
      return false;
    };
    if (const Node* sum = fusible(scores, kAdd))
      return through(sum->inputs[0], sum->inputs[1]) || through(sum->inputs[1], sum->inputs[0]);
    const Node* choice = fusible(scores, kWhere);
    if (!choice || std::ranges::any_of(steps, [](const Step& step) { return step.fill.has_value(); }))
      return false;
    const bool fills_where_true = !scalar_value(choice->inputs[2]);
    const std::optional<double> fill = scalar_value(choice->inputs[fills_where_true ? 1 : 2]);
    return fill &&
           through(choice->inputs[fills_where_true ? 2 : 1], choice->inputs[0], fill, fills_where_true);
  }

  /// The shape of the scores in which the masks most likely broadcast: the first in which batch and heads are
  /// separate axes.
  Shape parted_scores() const {
    const auto step = std::ranges::find(steps, 4, [](const Step& step) { return step.scores.rank(); });
    return step == steps.end() ? product->outputs[0].shape() : step->scores;
  }

  const Node* product = nullptr;
  double scale = 1;
  bool is_regrouped = false;
  std::vector<Step> steps;
};

// The softmax behind `weights`, which may pass through where(isnan(p), 0, p).
const Node* softmax_behind(const Tensor& weights, AttentionAttrs& attrs) {
  const Node* guard = fusible(weights, kWhere);
  if (!guard) return fusible(weights, kSoftmax);
  const Tensor& probabilities = guard->inputs[2];
  const Node* test = fusible(guard->inputs[0], kNe);
  if (!test || !same_value(test->inputs[0], probabilities) || !same_value(test->inputs[1], probabilities) ||
      scalar_value(guard->inputs[1]) != 0.0 || probabilities.shape() != weights.shape() ||
      value_of(probabilities)->uses != 3) {
    return nullptr;
  }
  attrs.zeroed = ZeroedRows::kAll;
  return produced_by(probabilities, kSoftmax);
}

Tensor expanded(const Tensor& x, const Shape& shape) { return x.shape() == shape ? x : expand(x, shape); }

Tensors fuse(const Node& node) {
  if (!node.is(kMatmul) || node.constant) return {};
  const Tensor& result = node.outputs[0];
  const Tensor& weights = node.inputs[0];
  if (result.dtype() != DType::kFloat32 || result.rank() > 4) return {};
  AttentionAttrs attrs;
  const Tensor parted_weights = regrouped_from(weights);
  const Node* softmax = softmax_behind(parted_weights ? parted_weights : weights, attrs);
  if (!softmax || softmax->attrs.as<AxisAttrs>().axis != softmax->outputs[0].rank() - 1) return {};
  Masking masking;
  if (!masking.match(softmax->inputs[0], 1, static_cast<bool>(parted_weights))) return {};
  if (masking.is_regrouped && (masking.product->outputs[0].shape() != weights.shape() ||
                               weights.shape().with(weights.rank() - 1, result.extent(-1)) != result.shape()))
    return {};
  const Shape parted = masking.parted_scores();
  // Not fused: a product with a constant matrix, which is faster packed, and scores that several values
  // share, which would be computed again for each.
  if (is_constant(masking.product->inputs[1]) && masking.product->inputs[1].rank() == 2) return {};
  if (weights.rank() != result.rank()) return {};

  attrs.scale = masking.scale;
  Tensor query = unscaled(masking.product->inputs[0], attrs.scale);
  Tensor key = key_from(unscaled(masking.product->inputs[1], attrs.scale));
  Tensor value = node.inputs[1];
  Tensor bias, keep;
  for (auto step = masking.steps.rbegin(); step != masking.steps.rend(); ++step) {
    Tensor mask = step->mask;
    if (step->scale != 1) mask = mask * step->scale;
    if (masking.is_regrouped && step->scores != parted) mask = reshape(expanded(mask, step->scores), parted);
    if (!step->fill) {
      bias = bias ? bias + mask : mask;
      continue;
    }
    keep = step->fills_where_true ? logical_not(mask) : mask;
    attrs.fill = *step->fill;
    if (bias) bias = where(keep, bias, 0);
  }

  // Whatever the products and masks broadcast becomes a view with zero strides.
  const Shape leading = result.shape().slice(0, result.rank() - 2);
  query = expanded(query, leading.followed_by({weights.extent(-2), query.extent(-1)}));
  // A mask cannot stretch the keys without the values, even if the file gives its length another name.
  const Dim keys = key.extent(-2) == value.extent(-2) ? key.extent(-2) : weights.extent(-1);
  key = expanded(key, leading.followed_by({keys, key.extent(-1)}));
  value = expanded(value, leading.followed_by({value.extent(-2), value.extent(-1)}));
  for (Tensor* x : {&query, &key, &value}) {
    if (masking.is_regrouped)
      *x = reshape(*x, parted.slice(0, parted.rank() - 2).followed_by({x->extent(-2), x->extent(-1)}));
  }
  const Tensor few_keys = repeated_heads(key);
  const Tensor few_values = repeated_heads(value);
  if (few_keys && few_values && few_keys.extent(1) == few_values.extent(1)) {
    key = squeeze(few_keys, {2});
    value = squeeze(few_values, {2});
  }

  Tensors in{query, key, value, bias, keep};
  for (Tensor& x : in) {
    while (query.rank() < 4 && x && x.rank() < 4) x = unsqueeze(x, x.rank() == 3 ? 1 : 0);
  }
  const Tensor fused = apply(kAttention, in, attrs);
  return {fused.shape() == result.shape() ? fused : reshape(fused, result.shape())};
}

}  // namespace

void fuse_attention(Graph& graph) { rewrite(graph, &fuse); }

}  // namespace ebb
