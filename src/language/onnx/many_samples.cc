#include "language/onnx/many_samples.h"

#include <unordered_map>

#include "ebb/ops/view.h"
#include "graph/tracer.h"
#include "language/adapter/projection.h"
#include "ops/apply.h"
#include "ops/products/blocks.h"
#include "ops/products/cached_attention.h"
#include "ops/products/products.h"

namespace ebb::language {
namespace {

bool takes_any_leading_axes(const Node& node) {
  if (node.is(kMatmul) || node.is(kLinear)) return is_constant(node.inputs[1]) && node.inputs[1].rank() == 2;
  return node.is(kBlockLinear) || node.is(kBlockLookup) || node.is(kProjection);
}

// As in vmap, whatever differs between samples has one more axis, the first.
Tensors call_for_samples(const Node& node, Tensors in, const Dim& samples) {
  SmallVector<bool, 8> is_batched;
  for (size_t i = 0; i < in.size(); ++i) is_batched.push_back(in[i] && in[i].rank() > node.inputs[i].rank());
  if (std::ranges::count(is_batched, true) == 0 || takes_any_leading_axes(node))
    return apply_all(*node.op, in, node.attrs);
  if (node.is(kCachedAttention)) {
    for (Tensor& x : in) x = x ? reshape(expand(x, {samples, 1, x.extent(-1)}), {samples, x.extent(-1)}) : x;
    return {unsqueeze(apply(kCachedAttention, in, node.attrs), 1)};
  }
  if (!node.op->batch) throw MustRunAsWritten();
  return node.op->batch({*node.op, in, is_batched, node.attrs, samples});
}

}  // namespace

Graph for_many_samples(const Graph& graph, TensorList inputs) {
  const Dim samples = Dim::symbol(kSamplesSymbol);
  Graph many;
  many.import_bytes = graph.import_bytes;
  Tracer tracer(many);
  std::unordered_map<const Value*, Tensor> values;
  for (const Tensor& x : inputs)
    values[value_of(x)] = unsqueeze(tracer.add_input("", {x.dtype(), x.shape().with(0, samples)}), 1);
  for (const auto& node : graph.nodes) {
    tracer.label(node->name, node->kind);
    Tensors in;
    for (const Tensor& x : node->inputs) in.push_back(value_of(x) ? values.at(value_of(x)) : x);
    blaming(node.get(), [&] {
      const Tensors out = call_for_samples(*node, in, samples);
      for (size_t i = 0; i < out.size(); ++i) values[value_of(node->outputs[i])] = out[i];
    });
  }
  const auto& [name, result] = graph.outputs[0];
  tracer.add_output(name, reshape(values.at(value_of(result)), result.shape().with(0, samples)));
  return many;
}

}  // namespace ebb::language
