// What autograd adds to a tensor: the flag, the gradient and hooks.

#include <atomic>

#include "autograd/backward.h"
#include "autograd/tape.h"
#include "autograd/views.h"
#include "core/check.h"
#include "core/sizes/symbolic.h"
#include "ebb/autograd.h"
#include "ops/device.h"
#include "ops/in_place.h"
#include "ops/sparse.h"
#include "ops/transform.h"

namespace ebb {
namespace {

using autograd::Edge;
using autograd::edge_of;
using autograd::history_of;
using autograd::Watchers;

class LeafStep final : public autograd::Step {
 public:
  explicit LeafStep(const Tensor& x) : Step(autograd::Edges()) {
    outputs.push_back(autograd::Output(x));
    watchers[0].retainer = x.shared_impl();
  }

  std::string_view name() const override { return "leaf"; }
  Tensors backward(TensorList, List<bool>) override { return {}; }
};

Edge watched_edge(std::string_view op, const Tensor& x) {
  require(!wrapper_of(x), "{}: cannot be called on a tensor inside vmap", op);
  Edge edge = edge_of(x);
  require(static_cast<bool>(edge), "{}: the tensor does not require grad", op);
  return edge;
}

template <class Hook>
RemoveHook add_hook(const Edge& edge, std::map<uint64_t, Hook> Watchers::* hooks, Hook hook) {
  static std::atomic<uint64_t> next_key = 0;
  const uint64_t key = next_key++;
  (edge.step->watchers[edge.output].*hooks)[key] = std::move(hook);
  return [weak = std::weak_ptr(edge.step), output = edge.output, hooks, key] {
    if (const auto step = weak.lock()) (step->watchers[output].*hooks).erase(key);
  };
}

}  // namespace

bool is_grad_enabled() { return modes().grad_enabled; }

void set_grad_enabled(bool enabled) { modes().grad_enabled = enabled; }

bool Tensor::requires_grad() const { return tape_of(physical(*this).impl()) != nullptr; }

const Tensor& Tensor::requires_grad_(bool requires_grad) const {
  if (requires_grad == this->requires_grad()) return *this;
  require(!wrapper_of(*this), "requires_grad_: cannot be called on a tensor inside vmap; use func.grad");
  autograd::History& history = history_of(*this);
  if (requires_grad) {
    require(is_floating(dtype()), "requires_grad_: only floating tensors can require gradients, not {}",
            dtype());
    impl_->base = nullptr;
    const bool was_leaf = history.edge && history.edge.step->is_leaf();
    autograd::set_edge(*this, was_leaf ? history.edge : Edge{autograd::make_step<LeafStep>(*this)});
  } else {
    require(is_leaf(*this), "requires_grad_: only a leaf can stop requiring gradients; use detach");
    history.interceptor = nullptr;
  }
  return *this;
}

Tensor Tensor::grad() const { return impl().history ? history_of(*this).grad : Tensor(); }

void Tensor::backward(const Tensor& gradient, bool retain_graph, bool create_graph) const {
  autograd::backward({*this}, {gradient}, {.retain_graph = retain_graph, .create_graph = create_graph});
}

Tensor Tensor::detach() const {
  if (has_data()) return alias(*this);
  if (is_sparse(*this)) return *this;  // It has no history, and a write to `grad.data` must reach it.
  if (const Wrapper* wrapper = wrapper_of(*this)) return wrapper->wrap(wrapper->inner.detach());
  // A traced tensor has no storage to share. Making the result a view records that a write to either affects
  // both.
  return autograd::whole_view(*this);
}

bool is_leaf(const Tensor& x) {
  const Edge edge = edge_of(physical(x));
  return !edge || edge.step->is_leaf();
}

Type autograd::gradient_type(const Tensor& x) {
  const autograd::Step* step = x.impl().history ? history_of(x).edge.step.get() : nullptr;
  return step && step->is_leaf() ? Type(step->outputs[0]) : type_of(x);
}

void set_grad(const Tensor& x, const Tensor& gradient) {
  const Type type = autograd::gradient_type(x);
  if (gradient && (gradient.dtype() != type.dtype || !may_equal(gradient.shape(), type.shape))) {
    fail("grad: a {} tensor cannot have a {} gradient", to_string(type_of(x)), to_string(type_of(gradient)));
  }
  require(!gradient.has_data() || !x.has_data() || device_holding(gradient) == device_holding(x),
          "grad: a tensor and its gradient must be on one device");
  require(!gradient.is_same(x), "grad: a tensor cannot be its own gradient");
  if (gradient || x.impl().history) history_of(x).grad = gradient;
}

void retain_grad(const Tensor& x) {
  const Edge edge = watched_edge("retain_grad", x);
  edge.step->watchers[edge.output].retainer = x.shared_impl();
}

void set_data(const Tensor& x, const Tensor& source) {
  const bool same_type = type_of(x) == type_of(source) && device_holding(x) == device_holding(source);
  require(same_type || is_leaf(x), "data: only a leaf can change its shape or dtype, or its device");
  require(!x.requires_grad() || is_floating(source.dtype()),
          "data: a tensor that requires gradients must stay floating, not become {}", source.dtype());
  take_elements(x, source);
  if (same_type || !x.impl().history) return;
  if (const Edge& edge = history_of(x).edge; edge && edge.step->is_leaf())
    edge.step->outputs[0] = autograd::Output(x);
}

RemoveHook register_hook(const Tensor& x, std::function<Tensor(const Tensor&)> hook) {
  return add_hook(watched_edge("register_hook", x), &Watchers::hooks, std::move(hook));
}

RemoveHook register_post_accumulate_grad_hook(const Tensor& x, std::function<void(const Tensor&)> hook) {
  const Edge edge = watched_edge("register_post_accumulate_grad_hook", x);
  require(edge.step->is_leaf(), "register_post_accumulate_grad_hook: the tensor is not a leaf");
  return add_hook(edge, &Watchers::after_accumulation, std::move(hook));
}

}  // namespace ebb
