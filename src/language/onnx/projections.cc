#include "language/onnx/projections.h"

#include <set>

#include "core/check.h"
#include "ebb/ops/movement.h"
#include "graph/rewrite.h"
#include "language/adapter/projection.h"
#include "language/onnx/quantized.h"
#include "ops/apply.h"
#include "ops/elementwise/binary.h"
#include "ops/indexing/indexing.h"
#include "ops/movement/copy.h"
#include "ops/movement/view.h"
#include "ops/products/blocks.h"
#include "ops/products/products.h"

namespace ebb::language {
namespace {

struct LinearLayer {
  Tensor x;
  const Node* product;
};

std::optional<LinearLayer> layer_ending_at(const Node& node) {
  if (const std::optional<IntegerLayer> layer = IntegerLayer::ending_at(node))
    return LinearLayer{layer->x, layer->product};
  const bool is_layer = (node.is(kBlockLinear) || node.is(kLinear) || node.is(kMatmul)) && !node.constant &&
                        is_constant(node.inputs[1]) && node.inputs[1].rank() == 2 &&
                        node.inputs[1].shape().is_static();
  return is_layer ? std::optional(LinearLayer{node.inputs[0], &node}) : std::nullopt;
}

/// The lookup of `ids` in a table, if the node gives its rows as float32. Bytes are dequantised on the way.
const Node* lookup_ending_at(const Node& node, const Tensor& ids) {
  if (node.outputs.size() != 1 || node.outputs[0].dtype() != DType::kFloat32) return nullptr;
  Tensor rows = node.is(kMul) ? node.inputs[0] : node.outputs[0];
  if (node.is(kMul) && produced_by(rows, kSub)) rows = argument_of(rows, kSub);
  if (produced_by(rows, kCopy)) rows = argument_of(rows, kCopy);
  const Node* const lookup = producer(rows);
  if (!lookup || node.is(kMul) != is_integer(rows.dtype())) return nullptr;
  if (!lookup->is(kBlockLookup) && !(lookup->is(kIndexSelect) && axis_of(lookup->attrs) == 0)) return nullptr;
  Tensor index = lookup->inputs[1];
  while (produced_by(index, kCopy) || produced_by(index, kReshape)) index = producer(index)->inputs[0];
  const Tensor& table = lookup->inputs[0];
  return same_value(index, ids) && is_constant(table) && table.rank() == 2 ? lookup : nullptr;
}

bool replace_ending(std::string& name, std::string_view ending, std::string_view other) {
  if (!name.ends_with(ending)) return false;
  name.replace(name.size() - ending.size(), ending.size(), other);
  return true;
}

/// The exporter may have been given a wrapper around the model, whose name then starts every path. The head
/// shows it, since it lies directly in the model: "/model/" for "/model/lm_head/MatMul".
std::string wrapper_of(const Node* head) {
  const std::string_view name = head ? std::string_view(layer_ending_at(*head)->product->name) : "";
  const size_t at =
      std::min({name.find("/lm_head/"), name.find("/embed_out/"), name.find("/output_projection/")});
  return at == std::string_view::npos ? "/" : std::string(name.substr(0, at + 1));
}

/// "/model/layers.0/attn/o_proj/MatMul" is "model.layers.0.self_attn.o_proj". Empty if it is no such path.
std::string module_of(const Node& node, const std::string& wrapper) {
  const size_t start = node.name.starts_with(wrapper) ? wrapper.size() : 1, end = node.name.rfind('/');
  if (!node.name.starts_with('/') || end < start) return {};
  std::string module = node.name.substr(start, end - start);
  std::ranges::replace(module, '/', '.');
  // A head without a path shows no wrapper.
  while (module.starts_with("model.model.") || module.starts_with("model.transformer."))
    module.erase(0, module.find('.') + 1);
  if (const size_t at = module.find(".attn."); at != std::string::npos && module.starts_with("model.layers."))
    module.insert(at + 1, "self_");
  return module;
}

/// GenAI joins queries, keys and values, and parts the MLP's gate, whatever the model itself does.
Tensor mark_layer(const Tensor& y, const Tensor& x, std::string module, int64_t keys, bool is_phi3) {
  const int64_t inputs = x.size(-1), outputs = y.size(-1);
  if (is_phi3) {
    const bool is_up = replace_ending(module, ".up_proj", ".gate_up_proj");
    if (is_up || replace_ending(module, ".gate_proj", ".gate_up_proj"))
      return mark_projection(y, x, {module, Projection::kLayer, inputs, 2 * outputs, is_up ? outputs : 0});
  } else if (outputs > 2 * keys && replace_ending(module, ".self_attn.qkv_proj", ".self_attn.")) {
    Tensors parts = split_with_sizes(y, {outputs - 2 * keys, keys, keys}, -1);
    for (size_t i = 0; i < parts.size(); ++i)
      parts[i] = mark_layer(parts[i], x, fmt::format("{}{}_proj", module, "qkv"[i]), keys, false);
    return cat(parts, -1);
  }
  return mark_projection(y, x, {module, Projection::kLayer, inputs, outputs});
}

}  // namespace

void mark_projections(ExportedStep& step, std::string_view architecture) {
  Graph& graph = step.graph;
  remove_dead_code(graph);
  const Node* head = nullptr;
  for (const auto& node : graph.nodes) {
    const std::optional<LinearLayer> layer = layer_ending_at(*node);
    const bool is_new = layer && (!head || layer_ending_at(*head)->product != layer->product);
    if (is_new && node->outputs[0].extent(-1) == graph.outputs[0].second.extent(-1)) head = node.get();
  }
  const int64_t keys = step.pasts[0].size(1) * step.pasts[0].size(3);
  const std::string wrapper = wrapper_of(head);
  std::set<std::string> modules;
  bool has_embedding = false;
  rewrite(graph, [&](const Node& node) -> Tensors {
    if (const Node* lookup = has_embedding ? nullptr : lookup_ending_at(node, step.ids)) {
      has_embedding = true;
      const std::string module = module_of(*lookup, wrapper);
      return {mark_projection(apply(*node.op, node.inputs, node.attrs), lookup->inputs[1],
                              {module.empty() ? "model.embed_tokens" : module, Projection::kEmbedding,
                               lookup->inputs[0].size(0), node.outputs[0].size(-1)})};
    }
    const std::optional<LinearLayer> layer = layer_ending_at(node);
    if (!layer) return {};
    const Tensor& x = layer->x;
    const Tensor y = apply(*node.op, node.inputs, node.attrs);
    if (&node == head) return {mark_projection(y, x, {"lm_head", Projection::kHead, x.size(-1), y.size(-1)})};
    std::string module = module_of(*layer->product, wrapper);
    if (module.empty() || modules.contains(module)) module = fmt::format("linear_{}", modules.size());
    modules.insert(module);
    return {mark_layer(y, x, std::move(module), keys, architecture.starts_with("phi3"))};
  });
}

}  // namespace ebb::language
