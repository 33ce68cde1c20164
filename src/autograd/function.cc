// Operations with hand-written gradients.

#include "autograd/tape.h"
#include "autograd/writes.h"
#include "core/check.h"
#include "core/untracked.h"
#include "ebb/autograd.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/movement.h"
#include "ops/transform.h"

namespace ebb::autograd {
namespace {

class FunctionStep final : public Step {
 public:
  FunctionStep(const Function& function, Edges edges)
      : Step(std::move(edges)), name_(function.name), backward_(function.backward) {}

  /// `positions` gives, for each saved tensor, the output that it is, if any.
  void save(Context context, List<std::optional<size_t>> positions) {
    for (size_t i = 0; i < positions.size(); ++i) {
      const Tensor& x = context.saved[i];
      saved_.push_back({Saved(x), positions[i] ? Edge() : edge_of(x), positions[i]});
    }
    context.saved.clear();
    context_ = std::move(context);
  }

  std::string_view name() const override { return name_; }

  Tensors backward(TensorList gradients, List<bool>) override {
    if (released_) refuse_second_backward();
    Context context = context_;
    for (const auto& [saved, edge, output] : saved_) {
      context.saved.push_back(saved.load(name_, output ? Edge{shared_from_this(), *output} : edge));
    }
    Tensors given(gradients.begin(), gradients.end());
    for (size_t i = 0; i < given.size() && context.materialize_grads; ++i) {
      const ScopedValue beside(modes().device, outputs[i].device);
      if (!given[i]) given[i] = zeros(outputs[i].shape, outputs[i].dtype);
    }
    Tensors results = backward_(context, given);
    require(results.size() == inputs.size(), "{}: backward gave {} gradients for {} inputs", name_,
            results.size(), inputs.size());
    return results;
  }

  void release() override {
    released_ |= !saved_.empty();
    saved_.clear();
  }

 private:
  struct Entry {
    Saved saved;
    Edge edge;
    std::optional<size_t> output;  ///< Which output it is. An edge to this step itself would be a cycle.
  };

  std::string name_;
  decltype(Function::backward) backward_;
  Context context_;
  std::vector<Entry> saved_;
  bool released_ = false;
};

std::optional<size_t> position(TensorList tensors, const Tensor& x) {
  const auto found = std::find_if(tensors.begin(), tensors.end(), [&](auto& y) { return y.is_same(x); });
  if (!x || found == tensors.end()) return {};
  return found - tensors.begin();
}

/// A new tensor over the same elements. If those are an input's, a later write could bypass one of the two
/// histories, so they are copied.
Tensor independent(const Tensor& output, TensorList inputs) {
  const bool shared = output.has_data() && std::any_of(inputs.begin(), inputs.end(), [&](const Tensor& x) {
                        return x && owning_storage(x) == owning_storage(output);
                      });
  const NoGrad unrecorded;
  return alias(shared ? clone(output) : output);
}

}  // namespace

Tensors Function::operator()(TensorList inputs) const {
  Context context;
  Edges edges;
  bool recorded = false;
  for (const Tensor& x : inputs) {
    const bool needed = is_grad_enabled() && x && x.requires_grad();
    context.needs_input_grad.push_back(needed);
    edges.push_back(needed ? edge_of(x) : Edge());
    recorded |= needed;
  }
  for (const Tensor& x : inputs) {
    require(!recorded || !x || !wrapper_of(x), "{}: a custom gradient cannot be recorded inside vmap", name);
  }
  std::vector<uint64_t> versions;
  for (const Tensor& x : inputs) versions.push_back(version_of(x));

  Tensors outputs;
  {
    const NoGrad unrecorded;
    outputs = forward(context, inputs);
  }
  if (!recorded) return outputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    require(!edges[i] || version_of(inputs[i]) == versions[i],
            "{}: forward changed input {}, which requires grad, in place", name, i);
  }

  const auto differentiable = [&](size_t i) {
    const auto& excluded = context.non_differentiable;
    return outputs[i] && is_floating(outputs[i].dtype()) &&
           std::find(excluded.begin(), excluded.end(), i) == excluded.end();
  };
  std::vector<std::optional<size_t>> positions;
  for (const Tensor& x : context.saved) {
    const std::optional<size_t> output = position(inputs, x) ? std::nullopt : position(outputs, x);
    positions.push_back(output && differentiable(*output) ? output : std::nullopt);
  }
  const auto step = make_step<FunctionStep>(*this, std::move(edges));
  for (size_t i = 0; i < outputs.size(); ++i) {
    step->outputs.push_back(Output(outputs[i]));
    if (!outputs[i]) continue;
    outputs[i] = independent(outputs[i], inputs);
    if (differentiable(i)) set_edge(outputs[i], {step, i});
  }
  step->save(std::move(context), positions);
  return outputs;
}

}  // namespace ebb::autograd
