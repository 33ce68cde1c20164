#include "autograd/tape.h"

#include "autograd/views.h"
#include "core/check.h"
#include "core/overlap.h"
#include "ebb/autograd.h"
#include "ebb/ops/creation.h"
#include "ops/apply.h"
#include "ops/in_place.h"
#include "platform/once.h"

namespace ebb::autograd {
namespace {

/// One call of an operator. Its descriptor says what to save and how to differentiate.
class OperatorStep final : public Step {
 public:
  OperatorStep(const Operator& op, Operands in, Operands out, Attributes attrs)
      : Step(edges_of(in)), op_(op), attrs_(std::move(attrs)) {
    operands_.reserve(in.size() + out.size());
    for (size_t i = 0; i < in.size(); ++i) {
      const bool unread = op.bilinear && i < 2 && !inputs[1 - i];
      remember(in[i], op.saves_inputs.contains(i) && !unread);
    }
    for (size_t i = 0; i < out.size(); ++i) remember(out[i], op.saves_outputs.contains(i));
  }

  std::string_view name() const override { return op_.name; }

  Tensors backward(TensorList gradients, List<bool> needs) override {
    require(op_.gradient, "backward: {} has no derivative", name());
    if (released_) refuse_second_backward();
    SmallVector<Tensor, 6> operands;
    for (size_t i = 0; i < operands_.size(); ++i) operands.push_back(recall(i));
    const Operands all(operands.data(), operands.size());
    const ScopedValue beside(modes().device, outputs[0].device);
    return op_.gradient({all.first(inputs.size()), all.subspan(inputs.size()), gradients, attrs_, needs});
  }

  void release() override {
    for (Remembered& operand : operands_) {
      released_ |= operand.saved.has_value();
      operand.saved.reset();
    }
  }

 private:
  struct Remembered {
    std::optional<Type> type;  ///< Of an operand that is defined but not saved.
    std::optional<Saved> saved;
  };

  void remember(const Tensor& x, bool save) {
    Remembered& operand = operands_.emplace_back();
    if (x && save) {
      operand.saved.emplace(x);
    } else if (x) {
      operand.type = type_of(x);
    }
  }

  Tensor recall(size_t index) {
    const auto& [type, saved] = operands_[index];
    if (!saved) return type ? placeholder(*type) : Tensor();
    if (index < inputs.size()) return saved->load(name(), inputs[index]);
    const size_t output = index - inputs.size();
    return saved->load(name(),
                       is_floating(outputs[output].dtype) ? Edge{shared_from_this(), output} : Edge{});
  }

  const Operator& op_;
  Attributes attrs_;
  std::vector<Remembered> operands_;  ///< Inputs, then outputs.
  bool released_ = false;
};

/// Hands its gradient on to its one input, or zeros in its place.
class PassingStep final : public Step {
 public:
  PassingStep(std::string_view name, Edge input, bool gives_zeros = false)
      : Step({std::move(input)}), name_(name), gives_zeros_(gives_zeros) {}

  std::string_view name() const override { return name_; }
  Tensors backward(TensorList gradients, List<bool>) override {
    return {gives_zeros_ ? zeros_like(gradients[0]) : gradients[0]};
  }

 private:
  std::string_view name_;
  bool gives_zeros_;
};

/// Points x at the only output of `step`. If it retained its gradient, it still does.
void rebase(const Tensor& x, const std::shared_ptr<Step>& step) {
  step->outputs.push_back(Output(x));
  if (retains_grad(x)) {
    const Edge& old = history_of(x).edge;
    step->watchers[0].retainer = std::exchange(old.step->watchers[old.output].retainer, {});
  }
  set_edge(x, {step, 0});
}

class Tape final : public WriteInterceptor {
 public:
  Tensors intercept(const Operator& op, Operands in, const Attributes& attrs) override {
    const ScopedValue unrecorded(modes().grad_enabled, false);
    Tensors out = apply_all(op, in, attrs);
    if (std::any_of(out.begin(), out.end(), [](const Tensor& x) { return x && is_floating(x.dtype()); })) {
      connect(make_step<OperatorStep>(op, in, out, attrs), out);
    }
    return out;
  }

  void assign(std::string_view op, const Tensor& x, const Tensor& value) override {
    const Edge source = edge_of(value);
    const Edge overwritten = edge_of(x);
    const Edge owner_edge = x.impl().base ? edge_of(Tensor(x.impl().base)) : overwritten;
    const bool is_detached_in_trace = !x.has_data() && !overwritten;  // The write itself refuses that.
    require(!owner_edge || !owner_edge.step->is_leaf() || is_detached_in_trace,
            "{}: a leaf tensor that requires grad, or a view of one, cannot be changed in place while "
            "gradients are enabled; use no_grad",
            op);
    require(!source || !x.has_data() || !repeats_elements(x),
            "{}: elements of the tensor (shape {}) share memory; clone it first", op, x.shape());
    forget_unshared_base(x);
    write_elements(op, x, value);

    const Tensor owner = x.impl().base ? Tensor(x.impl().base) : x;
    if (owner.is_same(x)) {
      if (!overwritten && !source) return;
      // The gradient goes to the value written. If that is a constant, what it replaced gets zeros.
      rebase(x, make_step<PassingStep>("copy_", source ? source : overwritten, !source));
    } else {
      rebase(owner, write_view_step(x, owner_edge, source));
    }
    ++owner.impl().revision;
  }
};

/// Not a global, whose destructor would draw all of autograd into the inference library.
Tape* tape() {
  return &once([] { return Tape(); });
}

}  // namespace

History& history_of(const Tensor& x) {
  auto& history = x.impl().history;
  if (!history) history = std::make_shared<History>();
  return static_cast<History&>(*history);
}

Edge edge_of(const Tensor& x) {
  if (!x || !tape_of(x.impl())) return {};
  if (is_stale(x.impl())) {
    require(x.has_data(), "cannot follow a view of a traced tensor that has since been changed in place");
    rebase(x, view_step(x, edge_of(Tensor(x.impl().base))));
    x.impl().revision = x.impl().base->revision;
  }
  return history_of(x).edge;
}

Edges edges_of(TensorList tensors) {
  Edges edges;
  for (const Tensor& x : tensors) edges.push_back(edge_of(x));
  return edges;
}

void set_edge(const Tensor& x, Edge edge) {
  History& history = history_of(x);
  history.interceptor = tape();
  history.edge = std::move(edge);
}

void connect(const std::shared_ptr<Step>& step, std::span<Tensor> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    Tensor& x = outputs[i];
    step->outputs.push_back(Output(x));
    if (!x || !is_floating(x.dtype())) continue;
    // An output that someone else holds too, such as an input passed through, must keep its own history.
    if (x.shared_impl().use_count() > 1) x = whole_view(x);
    set_edge(x, {step, i});
  }
}

Tensor passed_through(const Tensor& x) {
  Tensor result = x;
  connect(make_step<PassingStep>("identity", edge_of(x)), {&result, 1});
  return result;
}

bool retains_grad(const Tensor& x) {
  if (!x.impl().history) return false;
  const Edge& edge = history_of(x).edge;
  if (!edge) return false;
  const auto watchers = edge.step->watchers.find(edge.output);
  return watchers != edge.step->watchers.end() && watchers->second.retainer.lock() == x.shared_impl();
}

}  // namespace ebb::autograd
