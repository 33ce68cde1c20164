#include "language/onnx/whole_text.h"

#include "ebb/ops/creation.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/view.h"
#include "graph/passes/passes.h"
#include "graph/rewrite.h"
#include "graph/tracer.h"
#include "language/adapter/projection.h"
#include "ops/apply.h"
#include "ops/indexing/indexing.h"
#include "ops/movement/copy.h"
#include "ops/movement/view.h"
#include "ops/normalization/normalization.h"
#include "ops/products/blocks.h"
#include "ops/products/products.h"
#include "runtime/run/replay.h"

namespace ebb::language {
namespace {

// The size of a slice is a formula that also holds for no tokens, so sizes are compared for a text of so
// many.
constexpr int64_t kSomeTokens = 5;

Shape in_some_text(const Shape& sizes) { return substitute(sizes, {{kSamplesSymbol, kSomeTokens}}); }

bool is_one_row(const Tensor& x) { return x.rank() > 0 && in_some_text(x.shape()).numel() == x.extent(-1); }

/// For a node that gives one row: whether that is the last of its input's tokens.
bool takes_last_token(const Node& node) {
  const Shape& shape = node.inputs[0].shape();
  const Shape last{kSomeTokens - 1};
  if (without_ones(shape) != Shape{Dim::symbol(kSamplesSymbol), node.outputs[0].extent(-1)}) return false;
  if (node.is(kSlice)) return in_some_text({node.attrs.as<SliceAttrs>().start}) == last;
  const std::optional<Shape> index = node.is(kIndexSelect) ? known_sizes(node.inputs[1]) : std::nullopt;
  return index && (*index == Shape{-1} || in_some_text(*index) == last);
}

bool works_row_by_row(const Node& node) {
  const bool is_product = node.is(kMatmul) || node.is(kLinear) || node.is(kBlockLinear);
  return node.op->function || node.is(kCopy) || (is_product && is_constant(node.inputs[1])) ||
         ((node.is(kRmsNorm) || node.is(kLayerNorm)) && node.attrs.as<NormAttrs>().axes == 1);
}

/// From a value that the graph computes for the last token alone, that of each token, as [rows, width]. It
/// must come from the slice through operators that have no other variable input.
Tensor for_every_token(const Tensor& last) {
  const Dim rows = Dim::symbol(kSamplesSymbol);
  const Node* const node = producer(last);
  if (!node || node->inputs.empty() || node->outputs.size() != 1) throw MustRunAsWritten();
  Tensors in = node->inputs;
  if (node->is(kProjection)) return for_every_token(in[0]);  // The head does not learn.
  Tensor& x = in[is_constant(in[0]) ? in.size() - 1 : 0];
  if (!x || !is_one_row(last)) throw MustRunAsWritten();
  if (takes_last_token(*node)) return reshape(in[0], {rows, last.extent(-1)});
  if (node->is(kReshape) && x.rank() > 0 && x.extent(-1) == last.extent(-1)) return for_every_token(x);
  const auto is_variable = [](const Tensor& operand) { return operand && !is_constant(operand); };
  if (std::ranges::count_if(in, is_variable) != 1 || !works_row_by_row(*node)) throw MustRunAsWritten();
  x = for_every_token(x);
  return reshape(apply(*node->op, in, node->attrs), {rows, last.extent(-1)});
}

}  // namespace

CachedStep whole_text_step(ExportedStep step) {
  const Dim rows = Dim::symbol(kSamplesSymbol);
  step.graph.outputs.resize(1);
  recognize_composites(step.graph);
  if (std::ranges::any_of(step.graph.nodes, [](const auto& node) { return node->op->dynamic != nullptr; }))
    throw MustRunAsWritten();
  Tensor& output = step.graph.outputs[0].second;
  if (is_one_row(output)) {
    const Tracer tracer(step.graph);
    output = for_every_token(output);
  }
  remove_dead_code(step.graph);
  const Shape& shape = output.shape();
  if (shape.numel() != rows * shape.back()) throw MustRunAsWritten();

  CachedStep text{.is_one_text = true};
  text.graph.import_bytes = step.graph.import_bytes;
  Tracer tracer(text.graph);
  const Tensor ids = tracer.add_input("ids", {DType::kInt64, {rows}});
  const Tensor places = tracer.add_input("places", {DType::kInt64, {rows, 2}});
  const Tensor wanted = tracer.add_input("wanted", {DType::kInt64, {Dim::symbol("wanted")}});
  Tensors in;
  for (const auto& [name, x] : step.graph.inputs) {
    // What is neither of these two is the mask, or an empty past.
    const Tensor given = same_value(x, step.ids)                           ? ids
                         : step.positions && same_value(x, step.positions) ? select(places, 1, 1)
                                                                           : ones(x.shape(), x.dtype());
    in.push_back(to(reshape(given, x.shape()), x.dtype()));
  }
  const Tensor logits = reshape(replay(step.graph, in)[0], {rows, shape.back()});
  tracer.add_output("logits", to(index_select(logits, 0, wanted), DType::kFloat32));
  return text;
}

}  // namespace ebb::language
