#include "train/traced_step.h"

#include <unordered_map>

#include "core/overlap.h"
#include "ebb/autograd.h"
#include "ebb/ops/movement.h"
#include "graph/passes/passes.h"
#include "graph/tracer.h"
#include "ops/device.h"
#include "ops/in_place.h"
#include "ops/rules.h"
#include "runtime/plan/arena.h"
#include "runtime/plan/scheduler.h"
#include "runtime/run/replay.h"
#include "runtime/run/runner.h"

namespace ebb::train {
namespace {

struct HandOverAttrs {
  std::function<void(const Tensor&)> receive;
};

// A *hand-over* passes a gradient, or a value that was written in place, out of the graph. Its inputs are
// that value and the tensor that it is for. This is the only way in which a graph changes anything, and
// `order_hand_overs` makes it safe.
constexpr Operator kHandOver{
    .name = "update",
    .shape = [](Operands, const Attributes&) -> Types { return Type{DType::kBool, {}}; },
    .cost = traffic,
    .kernel = {.run = [](const Call& call) { call.attrs.as<HandOverAttrs>().receive(call.in[0]); },
               .row_major = positions(0),
               .on_devices = true,
               .needs_host = true},
    .pure = false};

// Moves each hand-over to the earliest point at which its value has been computed and no later step reads the
// tensor that it changes. A gradient's memory is then free again as early as possible. If `all_last`, they
// all go to the end instead.
void order_hand_overs(Plan& plan, bool all_last) {
  std::vector<Step> steps = std::exchange(plan.steps, {});
  const auto hand_overs = std::stable_partition(
      steps.begin(), steps.end(), [](const Step& step) { return !step.node || !step.node->is(kHandOver); });
  const auto count = static_cast<size_t>(hand_overs - steps.begin());
  std::unordered_map<const detail::Storage*, size_t> ready_after;
  for (size_t now = 0; now < count; ++now) {
    for (const Tensor& x : steps[now].in) {
      if (x && buffer_of(plan, x) == kNone) ready_after[x.impl().storage.get()] = now + 1;
    }
    for (const Tensor& x : steps[now].out) ready_after[x.impl().storage.get()] = now + 1;
  }
  std::vector<std::vector<Step>> before(count + 1);
  for (auto step = hand_overs; step != steps.end(); ++step) {
    size_t moment = all_last ? count : 0;
    for (const Tensor& x : step->in) moment = std::max(moment, ready_after[x.impl().storage.get()]);
    // This step may be the copy that makes a gradient row-major, which the hand-over must follow.
    ready_after[step->out[0].impl().storage.get()] = moment;
    // Hand-overs to the same tensor keep their order.
    if (step->in.size() > 1) ready_after[step->in[1].impl().storage.get()] = moment;
    before[moment].push_back(std::move(*step));
  }
  for (size_t now = 0; now <= count; ++now) {
    std::move(before[now].begin(), before[now].end(), std::back_inserter(plan.steps));
    if (now < count) plan.steps.push_back(std::move(steps[now]));
  }
}

// While it lives, each tensor of the state stands for an input of the graph, and keeps its identity.
class [[nodiscard]] StateAsInputs {
 public:
  StateAsInputs(Tracer& tracer, const Tensors& state) : state_(state) {
    for (const Tensor& x : state) saved_.emplace_back(alias(x), x.impl().base);
    for (const Tensor& x : state) take_elements(x, tracer.add_input("state", type_of(x)));
  }
  ~StateAsInputs() {
    for (size_t i = 0; i < state_.size(); ++i) {
      take_elements(state_[i], saved_[i].first);
      state_[i].impl().base = std::move(saved_[i].second);
    }
  }
  StateAsInputs(const StateAsInputs&) = delete;
  StateAsInputs& operator=(const StateAsInputs&) = delete;

 private:
  const Tensors& state_;
  std::vector<std::pair<Tensor, std::shared_ptr<detail::TensorImpl>>> saved_;  // Elements and base.
};

bool views_an_input(Tensor x) {
  while (producer(x) && producer(x)->op->view) x = producer(x)->inputs[0];
  return value_of(x) && !producer(x);
}

Tensor without_elements(const Tensor& x, const Backend* device) {
  return make_tensor(std::make_shared<detail::Storage>(detail::Storage{.device = device}), type_of(x),
                     x.has_data() && !x.is_contiguous() ? x.strides() : Ints());
}

}  // namespace

std::vector<size_t> sharing_memory(TensorList state, TensorList batch) {
  std::vector<std::pair<std::pair<intptr_t, intptr_t>, size_t>> ranges;
  for (size_t i = 0; i < state.size() + batch.size(); ++i) {
    const Tensor& x = i < state.size() ? state[i] : batch[i - state.size()];
    if (x.has_data() && x.bytes() && x.numel() > 0) ranges.emplace_back(byte_range(x), i);
  }
  std::sort(ranges.begin(), ranges.end());
  std::vector<size_t> shared;
  intptr_t reach = 0;
  for (size_t i = 0; i < ranges.size(); ++i) {
    const auto [first, last] = ranges[i].first;
    const bool overlaps = first < reach || (i + 1 < ranges.size() && ranges[i + 1].first.first < last);
    if (overlaps) shared.push_back(ranges[i].second);
    reach = std::max(reach, last);
  }
  std::sort(shared.begin(), shared.end());
  return shared;
}

std::vector<std::pair<size_t, Tensor>> gradients_of(const Tensor& loss, TensorList state) {
  require(loss.shape().numel() == 1, "the loss must have one element, but has the shape {}", loss.shape());
  require(loss.requires_grad(), "the loss depends on no parameter that is trained");
  Tensors trained;
  std::vector<std::pair<size_t, Tensor>> gradients;
  for (size_t index = 0; index < state.size(); ++index) {
    if (!state[index].requires_grad()) continue;
    trained.push_back(state[index]);
    gradients.emplace_back(index, Tensor());
  }
  const Tensors found = autograd::grad({loss}, trained, {}, {.allow_unused = true});
  for (size_t i = 0; i < found.size(); ++i) gradients[i].second = found[i];
  std::erase_if(gradients, [](const auto& entry) { return !entry.second; });
  return gradients;
}

// The graph's outputs are the loss, the gradients, and the new values of what was written in place.
struct TracedStep::Traced {
  Graph graph;
  // For each output after the loss: its place in the state, followed by the batch.
  std::vector<size_t> owners;
  size_t gradients = 0;

  Traced(const LossFunction& loss, const Tensors& state, TensorList batch, const Backend& backend) {
    try {
      trace(loss, state, batch);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      throw NotTraceable(error.what());
    }
    optimize_step(graph, backend);
    for (const auto& node : graph.nodes) {
      if (node->op->dynamic) throw NotTraceable(describe(*node) + ": its sizes depend on values");
    }
  }

  void trace(const LossFunction& function, const Tensors& state, TensorList batch) {
    Tracer tracer(graph);
    const StateAsInputs swapped(tracer, state);
    Tensors inputs;
    for (const Tensor& x : batch) inputs.push_back(tracer.add_input("batch", type_of(x)));
    const Tensor loss = function(inputs);
    tracer.add_output("loss", loss);
    if (is_grad_enabled()) {
      tracer.label({}, "backward");
      for (const auto& [index, gradient] : gradients_of(loss, state)) add(tracer, index, gradient);
    }
    gradients = owners.size();
    for (size_t index = 0; index < state.size() + inputs.size(); ++index) {
      const Tensor& x = index < state.size() ? state[index] : inputs[index - state.size()];
      if (!same_value(x, graph.inputs[index].second)) add(tracer, index, x);
    }
  }

  void add(Tracer& tracer, size_t owner, const Tensor& value) {
    tracer.add_output({}, value);
    owners.push_back(owner);
  }
};

TracedStep::TracedStep(const LossFunction& loss, Tensors state, TensorList batch, const Backend& backend)
    : TracedStep(Traced(loss, state, batch, backend), state, batch, backend) {}

TracedStep::TracedStep(Traced traced, Tensors state, TensorList batch, const Backend& backend)
    : state_(std::move(state)), graph_(std::move(traced.graph)), weights_(graph_, backend) {
  stage_.backend = &backend;
  const std::vector<size_t> shared = sharing_memory(state_, batch);
  shares_memory_ = !shared.empty() && shared.front() < state_.size();
  for (size_t i = traced.gradients; i < traced.owners.size(); ++i) {
    if (std::binary_search(shared.begin(), shared.end(), traced.owners[i])) {
      throw NotTraceable(fmt::format("the step writes to a {} tensor that shares memory with another",
                                     to_string(type_of(graph_.inputs[traced.owners[i]].second))));
    }
  }
  add_hand_overs(traced.owners, traced.gradients);
  for (const Tensor& x : state_) layouts_.push_back(without_elements(x, backend.device()));
  for (const auto& [name, x] : graph_.inputs) stage_.inputs.push_back(x);
  for (const auto& node : graph_.nodes) {
    if (!node->constant) stage_.nodes.push_back(node.get());
  }
  stage_.outputs = {graph_.outputs[0].second};
  if (std::ranges::all_of(batch, [](const Tensor& x) { return x.shape().is_static(); })) resize(batch);
}

void TracedStep::resize(TensorList batch) {
  Bindings sizes;
  for (size_t i = 0; i < batch.size(); ++i)
    bind_symbols(graph_.inputs[state_.size() + i].second.shape(), batch[i].shape(), sizes);
  if (!plan_.steps.empty() && sizes == sizes_) return;
  sizes_ = std::move(sizes);
  layouts_.resize(state_.size());
  for (const Tensor& x : batch) layouts_.push_back(without_elements(x, device_holding(x)));
  plan_ = {};
  plan_ = *plan_within(INT64_MAX);
}

void TracedStep::add_hand_overs(const std::vector<size_t>& owners, size_t gradients) {
  const NoGrad no_grad;
  Tracer tracer(graph_);
  // A value that is a view of an input is copied first, since another hand-over may change that input.
  for (auto& [name, x] : graph_.outputs) {
    if (views_an_input(x)) x = clone(x);
  }
  tracer.label({}, "update");
  // In-place writes by the loss are handed over before gradients, since an update must start from the written
  // value.
  for (size_t turn = 0; turn < owners.size(); ++turn) {
    const size_t i = (gradients + turn) % owners.size();
    const size_t index = owners[i];
    HandOverAttrs attrs;
    if (i < gradients) {
      attrs.receive = [now = running_, index](const Tensor& gradient) { (*now->sink)(index, gradient); };
    } else if (index < state_.size()) {
      attrs.receive = [target = state_[index]](const Tensor& value) { copy_(target, value); };
    } else {
      attrs.receive = [now = running_, place = index - state_.size()](const Tensor& value) {
        copy_(now->batch[place], value);
      };
    }
    attrs.receive = [now = running_, receive = std::move(attrs.receive)](const Tensor& value) {
      if (now->unchecked) std::exchange(now->unchecked, nullptr)->wait();
      receive(value);
    };
    apply(kHandOver, {graph_.outputs[1 + i].second, graph_.inputs[index].second}, attrs);
  }
}

std::optional<Plan> TracedStep::plan_within(int64_t budget) const {
  Plan plan = record_steps(stage_, layouts_, sizes_);
  order_hand_overs(plan, shares_memory_);
  if (budget < INT64_MAX) {
    if (!recompute_within(plan, budget)) return std::nullopt;
    order_hand_overs(plan, shares_memory_);
  }
  complete_plan(plan);
  return plan;
}

// `recompute_within` only estimates the arena: it knows nothing of gaps, or of outputs that overwrite inputs.
// So its budget is lowered step by step, and each result is measured by the real planner. The series of
// budgets does not depend on `bytes`, so a size that is reported as the least possible is reached again when
// the user asks for it.
bool TracedStep::fit(int64_t bytes) {
  constexpr double kRung = 0.95;
  constexpr int kPatience = 12;
  plan_ = *plan_within(INT64_MAX);
  auto budget = static_cast<double>(plan_.arena_bytes);
  for (int misses = 0; plan_.arena_bytes > bytes && misses < kPatience; ++misses) {
    std::optional<Plan> tighter = plan_within(static_cast<int64_t>(budget *= kRung));
    if (!tighter || tighter->arena_bytes >= plan_.arena_bytes) continue;
    plan_ = std::move(*tighter);
    misses = -1;
  }
  return plan_.arena_bytes <= bytes;
}

bool TracedStep::fit_quickly(int64_t bytes) {
  for (int64_t tenths = 10; plan_.arena_bytes > bytes && tenths >= 8; --tenths) {
    if (std::optional<Plan> tighter = plan_within(bytes / 10 * tenths)) plan_ = std::move(*tighter);
  }
  return plan_.arena_bytes <= bytes || fit(bytes);
}

Tensor TracedStep::run(TensorList batch, std::byte* arena, const GradientSink& sink) {
  const NoGrad no_grad;
  if (!loaded_) weights_.load();
  loaded_ = true;
  for (size_t i = 0; i < layouts_.size(); ++i) {
    const Tensor& x = i < state_.size() ? state_[i] : batch[i - state_.size()];
    if (x.dtype() != layouts_[i].dtype() || !same_layout(x, layouts_[i])) {
      fail("the step was planned for a {} tensor with strides {}, but found {} with strides {}",
           to_string(type_of(layouts_[i])), layouts_[i].strides(), to_string(type_of(x)), x.strides());
    }
    require(device_holding(x) == device_holding(layouts_[i]),
            "the step runs on {}, and expected all its parameters and buffers there", plan_.backend->name());
    plan_.inputs[i].impl().storage->data = x.bytes();
  }
  Tensor loss = plan_.backend->allocate_tensor(type_of(plan_.outputs[0]));
  plan_.place(arena, {loss.bytes()});
  *running_ = {batch, &sink, plan_.backend};
  run_steps(plan_);
  return loss;
}

}  // namespace ebb::train
