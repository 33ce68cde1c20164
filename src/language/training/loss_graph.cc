#include "language/training/loss_graph.h"

#include <unordered_map>

#include "cpu/adapters/lowering.h"
#include "cpu/adapters/packed_attention.h"
#include "ebb/autograd.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "language/training/head_loss.h"
#include "ops/products/blocks.h"
#include "ops/products/products.h"
#include "ops/rules.h"

namespace ebb::language {
namespace {

struct DeliveryAttrs {
  std::function<void(const Tensor&)> deliver;
};

constexpr Operator kDeliverGradient{
    .name = "update",
    .shape = [](Operands, const Attributes&) -> Types { return Type{DType::kBool, {}}; },
    .cost = traffic,
    .kernel = {.run = [](const Call& call) { call.attrs.as<DeliveryAttrs>().deliver(call.in[0]); },
               .row_major = positions(0)},
    .pure = false};

class LossTracer {
 public:
  LossTracer(Graph& graph, const Graph& step, std::span<const LowRank> parts) : step_(step), tracer_(graph) {
    for (const auto& [name, x] : step.inputs) values_[value_of(x)] = tracer_.add_input(name, type_of(x));
    labels_ = tracer_.add_input("labels", {DType::kInt64, {step.outputs[0].second.extent(0)}});
    weight_ = tracer_.add_input("weight", {DType::kFloat32, {}});
    for (const LowRank& part : parts) {
      const auto add = [&](const Tensor& x) {
        return parameters_.emplace_back(tracer_.add_input(part.module, type_of(x))).requires_grad_();
      };
      const Tensor a = add(part.a);
      parts_[part.module] = {.matrices = {part.module, a, add(part.b), part.alpha}};
    }
  }

  void trace(const ReceiveGradient& receive) {
    for (const auto& node : step_.nodes) {
      tracer_.label_as(*node);
      Tensors in;
      for (const Tensor& x : node->inputs) in.push_back(here(x));
      blaming(node.get(), [&] {
        const Tensors out = call(*node, in);
        for (size_t i = 0; i < out.size(); ++i) values_[value_of(node->outputs[i])] = out[i];
      });
    }
    Head head = Head::before(step_.outputs[0].second);
    for (Tensor* x : {&head.x, &head.matrix.stored, &head.matrix.bias}) *x = here(*x);
    tracer_.label("head", "loss");
    if (head.chosen) head.x = index_select(reshape(head.x, {-1, head.matrix.depth}), 0, here(head.chosen));
    const auto [loss, gradient] = head_loss(head, labels_, weight_);
    tracer_.add_output("loss", loss);

    tracer_.label({}, "backward");
    // A hook runs as soon as its gradient is complete, so the gradients never pile up.
    for (size_t i = 0; i < parameters_.size(); ++i) {
      register_hook(parameters_[i], [&, i](const Tensor& found) {
        const DeliveryAttrs attrs{[receive, i](const Tensor& value) { receive(i, value); }};
        tracer_.add_output({}, apply(kDeliverGradient, {found}, attrs));
        return Tensor();
      });
    }
    autograd::grad({head.x}, parameters_, {gradient});
  }

 private:
  struct Part {
    LowRank matrices;
    /// Its last input and that times A, which the projections of one module share.
    Tensor x = {}, reduced = {};
  };

  Tensor here(const Tensor& x) const { return value_of(x) ? values_.at(value_of(x)) : x; }

  Tensors call(const Node& node, const Tensors& in) {
    if (node.is(kProjection)) return {adapt(in[0], in[1], node.attrs.as<Projection>())};
    if (node.is(kBlockLinear)) {
      const auto& attrs = node.attrs.as<BlockAttrs>();
      return {block_linear(in[0], in[1], attrs.type, /*rounds_input=*/false)};
    }
    if (node.is(kCachedAttention)) {
      using enum CachedAttentionAttrs::Input;
      return {packed_attention(in[kQuery], in[kKey], in[kValue], select(in[kPlaces], 1, 1), in[kCos],
                               in[kSin], node.attrs.as<CachedAttentionAttrs>())};
    }
    return apply_all(*node.op, in, node.attrs);
  }

  Tensor adapt(const Tensor& y, const Tensor& x, const Projection& projection) {
    const auto found = parts_.find(projection.module);
    if (found == parts_.end()) return y;
    auto& [matrices, last_x, reduced] = found->second;
    if (!std::exchange(last_x, x).is_same(x))
      reduced = linear(to(x, DType::kFloat32), matrices.a) * matrices.scale();
    return add_low_rank(y, reduced, matrices.b, projection);
  }

  const Graph& step_;
  Tracer tracer_;
  std::unordered_map<const Value*, Tensor> values_;  ///< By the step's values.
  Tensor labels_, weight_;
  Tensors parameters_;
  std::map<std::string, Part> parts_;  ///< By module.
};

}  // namespace

Graph trace_loss(const Graph& step, std::span<const LowRank> parts, const ReceiveGradient& receive) {
  const ScopedValue training(modes(), Modes{.grad_enabled = true});
  Graph graph;
  LossTracer(graph, step, parts).trace(receive);
  graph.import_bytes = step.import_bytes;
  set_grad_enabled(false);
  optimize_frozen_step(graph);
  return graph;
}

}  // namespace ebb::language
