#include "autograd/backward.h"

#include <deque>
#include <set>
#include <unordered_map>

#include "autograd/tape.h"
#include "core/check.h"
#include "core/sizes/symbolic.h"
#include "core/untracked.h"
#include "ebb/autograd.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/movement.h"
#include "ops/device.h"
#include "ops/eager_layout.h"
#include "ops/in_place.h"
#include "ops/transform.h"

namespace ebb::autograd {
namespace {

thread_local bool graph_retained = false;
thread_local std::vector<std::function<void()>> finishers;

/// True if nothing else can see the elements of x, which may therefore be taken over.
bool is_unshared(const Tensor& x) {
  const auto& storage = x.impl().storage;
  return storage && storage->writable && storage.use_count() == 1 && x.shared_impl().use_count() == 1 &&
         owning_storage(x) == storage;
}

/// A leaf's gradient is laid out as the leaf is, so that an optimiser can walk the two together.
Ints gradient_strides(const Tensor& x, const Tensor& gradient) {
  const bool follows = history_of(x).edge.step->is_leaf() && is_dense(x) &&
                       x.shape() == gradient.shape();  // A quantised table's gradient has fewer columns.
  return follows ? x.strides() : row_major_strides(gradient.sizes());
}

/// The gradient in memory that nothing else shares, for x to keep. Copies only if it must.
Tensor adopt(const Tensor& x, Tensor gradient) {
  if (!x.has_data() || !gradient.has_data()) return alias(gradient);
  gradient = alias(gradient);  // Lets go of its base.
  Ints strides = gradient_strides(x, gradient);
  if (is_unshared(gradient)) return with_strides(std::move(gradient), std::move(strides));
  return copy_(allocate_on(device_holding(x), type_of(gradient), std::move(strides)), gradient);
}

void accumulate(const Tensor& x, Tensor gradient) {
  Tensor& total = history_of(x).grad;
  if (modes().grad_enabled) {
    total = total ? total + gradient : clone(gradient);
    if (x.has_data() && total.has_data()) total = with_strides(total, gradient_strides(x, total));
  } else if (!total) {
    total = adopt(x, std::move(gradient));
  } else if (total.has_data() && gradient.has_data() && !modes().tracer) {
    add_(total, gradient);
  } else {
    total = total + gradient;
  }
}

Tensor conform(Tensor gradient, const Output& type, std::string_view source) {
  require(may_equal(gradient.shape(), type.shape), "backward: {} gave a gradient of shape {}; expected {}",
          source, gradient.shape(), type.shape);
  if (device_holding(gradient) != type.device) gradient = move_to(gradient, type.device);
  return gradient.dtype() == type.dtype ? std::move(gradient) : to(gradient, type.dtype);
}

/// One pass over the graph, latest step first.
class Pass {
 public:
  enum class Goal : uint8_t {
    kAccumulate,  ///< Into `.grad()` of the targets, or without targets, of every tensor that keeps one.
    kReturn,
    kReturnUnhooked,
  };

  /// Steps before `since` never run.
  Pass(Goal goal, List<Edge> targets, uint64_t since) : goal_(goal), targets_(targets), since_(since) {}

  Tensors run(List<Edge> roots, Tensors gradients, const Options& options) {
    const GradMode recording(options.create_graph);
    const ScopedValue retained(graph_retained, options.retain_graph || options.create_graph);
    const ScopedValue no_keeper(keeper(), nullptr);
    const ScopedValue usual_device(modes().device, nullptr);  // For hooks and other code of the user's.
    const std::vector<Task*> order = schedule(roots);
    for (size_t i = 0; i < roots.size(); ++i) deliver(roots[i], std::move(gradients[i]), "the caller");
    for (Task* task : order) perform(*task);

    Tensors results;
    for (const Edge& target : targets_) {
      const Task* task = find(target);
      results.push_back(task && !task->gradients.empty() ? task->gradients[target.output] : Tensor());
    }
    return results;
  }

 private:
  struct Task {
    std::shared_ptr<Step> step;
    uint64_t turn;  ///< Its step's time. A leaf runs straight after its earliest user, to free memory early.
    bool is_target = false;
    bool propagates = false;  ///< Some input leads to a target.
    SmallVector<Tensor, 1> gradients;
  };

  Task* find(const Edge& edge) const {
    const auto found = task_of_.find(edge.step.get());
    return found == task_of_.end() ? nullptr : found->second;
  }

  bool wants(const Edge& edge) const {
    const Task* task = find(edge);
    return task && (task->is_target || task->propagates);
  }

  void reach(const Edge& edge, uint64_t user_time) {
    if (!edge) return;
    Task*& task = task_of_[edge.step.get()];
    if (!task) task = &tasks_.emplace_back(edge.step, edge.step->is_leaf() ? user_time : edge.step->time);
    if (edge.step->is_leaf()) task->turn = std::min(task->turn, user_time);
  }

  std::vector<Task*> schedule(List<Edge> roots) {
    for (const Edge& root : roots) reach(root, Step::now());
    std::vector<Task*> order;
    for (size_t i = 0; i < tasks_.size(); ++i) {
      Task& task = *order.emplace_back(&tasks_[i]);
      task.is_target = targets_.empty();
      if (task.step->time < since_) continue;
      for (const Edge& input : task.step->inputs) reach(input, task.step->time);
    }
    for (const Edge& target : targets_) {
      if (Task* task = find(target)) task->is_target = true;
    }
    std::stable_sort(order.begin(), order.end(), [](const Task* a, const Task* b) {
      return a->turn != b->turn ? a->turn > b->turn : !a->step->is_leaf() && b->step->is_leaf();
    });
    for (auto task = order.rbegin(); task != order.rend(); ++task) {
      const Step& step = *(*task)->step;
      (*task)->propagates = step.time >= since_ && std::any_of(step.inputs.begin(), step.inputs.end(),
                                                               [&](const Edge& edge) { return wants(edge); });
    }
    return order;
  }

  void deliver(const Edge& edge, Tensor gradient, std::string_view source) {
    if (!gradient || !wants(edge)) return;
    gradient = conform(std::move(gradient), edge.step->outputs[edge.output], source);
    auto& gradients = find(edge)->gradients;
    gradients.resize(edge.step->outputs.size());
    Tensor& total = gradients[edge.output];
    if (!total) {
      total = std::move(gradient);
    } else if (!modes().grad_enabled && !modes().tracer && gradient.has_data() && is_unshared(total) &&
               is_dense(total)) {
      add_(total, gradient);
    } else {
      total = total + gradient;
    }
  }

  void notify(Task& task, size_t output, const Watchers& watchers) const {
    Tensor& gradient = task.gradients[output];
    if (!gradient || (goal_ == Goal::kReturnUnhooked && task.is_target)) return;
    // Hooks are copied, since one may remove itself.
    for (const auto hooks = watchers.hooks; const auto& [key, hook] : hooks) {
      if (Tensor changed = hook(gradient)) {
        gradient = conform(std::move(changed), task.step->outputs[output], "a hook");
      }
    }
    const Tensor owner(watchers.retainer.lock());
    if (!owner || goal_ != Goal::kAccumulate || !task.is_target || !owner.requires_grad()) return;
    accumulate(owner, task.propagates ? gradient : std::move(gradient));
    for (const auto hooks = watchers.after_accumulation; const auto& [key, hook] : hooks) hook(owner);
  }

  void perform(Task& task) {
    if (task.gradients.empty()) return;
    Step& step = *task.step;
    for (const auto& [output, watchers] : step.watchers) notify(task, output, watchers);

    Tensors results;
    if (task.propagates) {
      SmallVector<bool, 16> needs;
      for (const Edge& input : step.inputs) needs.push_back(wants(input));
      results = step.backward(task.gradients, needs);
      require(results.size() <= step.inputs.size(), "backward: {} gave {} gradients for {} inputs",
              step.name(), results.size(), step.inputs.size());
      if (!graph_retained) step.release();
    }
    if (goal_ == Goal::kAccumulate || !task.is_target) task.gradients.clear();
    for (size_t i = 0; i < results.size(); ++i) deliver(step.inputs[i], std::move(results[i]), step.name());
  }

  Goal goal_;
  List<Edge> targets_;
  uint64_t since_;
  std::deque<Task> tasks_;
  std::unordered_map<const Step*, Task*> task_of_;
};

Edges required_edges(std::string_view op, std::string_view role, TensorList tensors) {
  Edges edges;
  for (const Tensor& x : tensors) {
    require(!wrapper_of(x), "{}: cannot be called on tensors inside vmap; use func.grad", op);
    edges.push_back(edge_of(x));
    require(static_cast<bool>(edges.back()), "{}: {} {} does not require grad", op, role, edges.size() - 1);
  }
  return edges;
}

Tensors seeds(std::string_view op, TensorList outputs, TensorList gradients) {
  require(gradients.empty() || gradients.size() == outputs.size(), "{}: got {} gradients for {} outputs", op,
          gradients.size(), outputs.size());
  Tensors result(gradients.begin(), gradients.end());
  result.resize(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Shape& shape = outputs[i].shape();
    if (result[i]) {
      require(may_equal(result[i].shape(), shape), "{}: output {} has shape {}, but its gradient has {}", op,
              i, shape, result[i].shape());
    } else {
      require(shape.numel() == 1, "{}: output {} has shape {}; only a scalar's gradient may be omitted", op,
              i, shape);
      result[i] = ones(shape, outputs[i].dtype());
    }
  }
  return result;
}

/// No step before the earliest target can lead to one.
uint64_t earliest(const Edges& targets) {
  uint64_t time = targets.empty() ? 0 : Step::now();
  for (const Edge& edge : targets) time = std::min(time, edge.step->time);
  return time;
}

}  // namespace

void backward(TensorList outputs, TensorList gradients, const Options& options, TensorList inputs) {
  const Edges roots = required_edges("backward", "output", outputs);
  const Edges targets = required_edges("backward", "input", inputs);
  for (const Tensor& input : inputs) retain_grad(input);
  const ScopedValue own(finishers, {});
  Pass(Pass::Goal::kAccumulate, targets, earliest(targets))
      .run(roots, seeds("backward", outputs, gradients), options);
  for (const auto& finish : std::exchange(finishers, {})) finish();
}

Tensors grad(TensorList outputs, TensorList inputs, TensorList gradients, const Options& options) {
  require(!inputs.empty(), "grad: there are no inputs");
  const Edges roots = required_edges("grad", "output", outputs);
  const Edges targets = required_edges("grad", "input", inputs);
  Tensors results = Pass(Pass::Goal::kReturn, targets, earliest(targets))
                        .run(roots, seeds("grad", outputs, gradients), options);
  for (size_t i = 0; i < results.size(); ++i) {
    require(results[i] || options.allow_unused,
            "grad: no output depends on input {}; pass allow_unused=True if that is intended", i);
  }
  return results;
}

Edges frontier(TensorList outputs, uint64_t since) {
  Edges edges;
  std::set<std::pair<const Step*, size_t>> seen;
  std::vector<Edge> pending;
  for (const Tensor& output : outputs) pending.push_back(edge_of(output));
  while (!pending.empty()) {
    const Edge edge = std::move(pending.back());
    pending.pop_back();
    if (!edge) continue;
    const bool outside = edge.step->time < since;
    if (!seen.emplace(edge.step.get(), outside ? edge.output : 0).second) continue;
    if (outside) {
      edges.push_back(edge);
    } else {
      pending.insert(pending.end(), edge.step->inputs.begin(), edge.step->inputs.end());
    }
  }
  return edges;
}

Tensors backward_within(TensorList outputs, TensorList gradients, uint64_t since, List<Edge> targets,
                        bool retain_graph) {
  if (targets.empty()) return {};
  const Edges roots = edges_of(outputs);
  return Pass(Pass::Goal::kReturnUnhooked, targets, since)
      .run(roots, {gradients.begin(), gradients.end()}, {.retain_graph = retain_graph});
}

void deliver_to_leaf(const Tensor& x, Tensor gradient) {
  const Edge edge = edge_of(x);
  accumulate(x, std::move(gradient));
  for (const auto hooks = edge.step->watchers[edge.output].after_accumulation;
       const auto& [key, hook] : hooks) {
    hook(x);
  }
}

bool has_accumulation_hooks(const Tensor& x) {
  const Edge edge = edge_of(x);
  return edge && !edge.step->watchers[edge.output].after_accumulation.empty();
}

void at_end_of_backward(std::function<void()> finish) { finishers.push_back(std::move(finish)); }

bool is_graph_retained() { return graph_retained; }

}  // namespace ebb::autograd
