#include "runtime/run/runner.h"

#include "core/check.h"
#include "core/overlap.h"
#include "core/threads/parallel.h"
#include "graph/tracer.h"
#include "ops/device.h"
#include "runtime/run/recordings.h"
#include "runtime/run/replay.h"

namespace ebb {
namespace {

// A plan takes about a kilobyte a step, so a runner keeps some 16 MB of them at most, or else those of
// the last two runs.
constexpr size_t kCachedSteps = 16384;
constexpr size_t kCachedPlans = 256;

size_t hash_of(const std::vector<int64_t>& key) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(key.data()), key.size() * sizeof key[0]});
}

void run_dynamic(const Node& node, Tensors& values, Bindings& bindings, const Backend& backend) {
  Tensors in;
  for (const Tensor& x : node.inputs) {
    const Value* value = value_of(x);
    in.push_back(!value ? x : value->weight ? value->weight : values[value->slot]);
    // It may be an input of the model, which the caller gave in other memory.
    if (value && !node.is(kReadSizes)) in.back() = move_to(in.back(), backend.device());
  }
  const Tensors results = call_again(node, in, bindings);
  for (size_t i = 0; i < results.size(); ++i) values[value_of(node.outputs[i])->slot] = results[i];
}

void run_step(const Plan& plan, size_t index, StepObserver* observer) {
  const Step& step = plan.steps[index];
  blaming(step.node, [&] {
    const Call call = step.call();
    observer ? observer->run(plan, step, call) : step.kernel->run(call);
  });
}

void run_on_device(const Plan& plan, StepObserver* observer) {
  const auto run = [&](size_t index) { run_step(plan, index, observer); };
  if (observer) {
    for (size_t index = 0; index < plan.steps.size(); ++index) run(index);
  } else {
    if (!plan.recordings) plan.recordings = std::make_shared<Recordings>();
    plan.recordings->run(plan, run);
  }
  plan.backend->wait();  // So that it is this run that reports its bad input.
}

}  // namespace

RunContext& run_context() {
  thread_local RunContext context;
  return context;
}

void run_steps(const Plan& plan) {
  const RunContext context = run_context();
  if (plan.backend->device()) return run_on_device(plan, context.observer);
  const std::function<bool()>* const cancelled = cancel_check();
  // An observer times steps one after another, so waves are ignored for it.
  auto wave = context.observer ? plan.waves.end() : plan.waves.begin();
  for (size_t now = 0; now < plan.steps.size();) {
    if (cancelled && (*cancelled)()) throw Cancelled();
    if (wave != plan.waves.end() && wave->starts.front() == now) {
      wave->chains.run([&](size_t chain) {
        for (size_t step = wave->starts[chain]; step < wave->starts[chain + 1]; ++step)
          run_step(plan, step, nullptr);
      });
      now = (wave++)->starts.back();
    } else if (cancelled && plan.steps[now].bites > 0) {
      const ScopedValue in_bites(bites_per_loop(), plan.steps[now].bites);
      run_step(plan, now++, context.observer);
    } else {
      run_step(plan, now++, context.observer);
    }
  }
}

Runner::Runner(const Program& program) : program_(program), plans_(program.phases().size()) {}

void Runner::release_in_use() {
  for (Runner* runner = run_context().runner; runner; runner = runner->outer_) {
    if (!runner->is_stepping_) runner->arena_ = nullptr;
    for (std::vector<Entry>& plans : runner->plans_)
      std::erase_if(plans, [&](const Entry& entry) { return &entry.second->plan != runner->current_; });
  }
}

void Runner::run(TensorList inputs, std::span<Tensor> outputs, const Bindings& outer,
                 const OutputSupplier* supply) {
  Runner*& innermost = run_context().runner;
  outer_ = innermost;
  const ScopedValue in_use(innermost, this);
  std::optional<Bindings> bindings;
  const auto bind = [&]() -> Bindings& {
    if (!bindings) program_.bind(inputs, bindings.emplace(outer));
    return *bindings;
  };
  if (program_.phases().size() > 1) return run_phases(inputs, outputs, bind(), supply);
  run_plan(choose_plan({0, inputs, outer, bind}), inputs, outputs, supply);
}

void Runner::run_phases(TensorList inputs, std::span<Tensor> outputs, Bindings& bindings,
                        const OutputSupplier* supply) {
  const ScopedValue eager(modes(), Modes{.grad_enabled = false});
  Tensors values(inputs.begin(), inputs.end());
  values.resize(program_.slot_count());
  for (size_t index = 0;; ++index) {
    const Phase& phase = program_.phases()[index];
    Tensors in;
    for (const Tensor& x : phase.stage.inputs) in.push_back(values[value_of(x)->slot]);
    const Plan& plan = choose_plan({index, in, bindings, [&]() -> const Bindings& { return bindings; }});
    if (!phase.dynamic) return run_plan(plan, in, outputs, supply);

    Tensors out(phase.stage.outputs.size());
    run_plan(plan, in, out);
    in.clear();
    for (size_t i = 0; i < out.size(); ++i)
      values[value_of(phase.stage.outputs[i])->slot] = std::move(out[i]);
    blaming(phase.dynamic, [&] { run_dynamic(*phase.dynamic, values, bindings, program_.backend()); });
    for (const size_t slot : phase.expiring) values[slot] = {};
  }
}

// The plan for the whole batch comes first, so that no mask changes which runs are refused.
const Plan& Runner::choose_plan(const Request& request) {
  const Plan& whole = plan_for(request, 0);
  if (!program_.phases()[request.phase].packing) return whole;
  const int64_t most_bytes = whole.arena_bytes;
  if (!count_) count_ = Tensor::borrow(&skipped_tokens_, DType::kInt64, {});
  run_plan(plan_for(request, kCounting), request.inputs, {&count_, 1});
  const Plan& packed = plan_for(request, skipped_tokens_);
  return packed.arena_bytes <= most_bytes ? packed : plan_for(request, 0);
}

const Plan& Runner::plan_for(const Request& request, int64_t skipped_tokens) {
  const Plan* plan = find_plan(request, skipped_tokens);
  return plan ? *plan : add_plan(request, skipped_tokens);
}

const Plan* Runner::find_plan(const Request& request, int64_t skipped_tokens) {
  key_.assign(1, skipped_tokens);
  for (const Tensor& x : request.inputs) {
    key_.push_back(x.rank() << 16 | static_cast<int>(x.dtype()) << 8 | (program_.backend().holds(x) ? 2 : 0) |
                   (x.is_contiguous() ? 1 : 0));
    key_.insert(key_.end(), x.sizes().begin(), x.sizes().end());
    if (!x.is_contiguous()) key_.insert(key_.end(), x.strides().begin(), x.strides().end());
  }
  for (const std::string& symbol : program_.phases()[request.phase].symbols) {
    const auto bound = request.known.find(symbol);
    if (bound == request.known.end()) fail("the size {} follows from no input", quote(symbol));
    key_.push_back(bound->second.value());
  }
  std::vector<Entry>& plans = plans_[request.phase];
  const auto found = std::ranges::find_if(plans, [&, hash = hash_of(key_)](const Entry& entry) {
    return entry.first == hash && entry.second->key == key_;
  });
  if (found == plans.end()) return nullptr;
  std::rotate(plans.begin(), found, found + 1);
  return current_ = &plans.front().second->plan;
}

const Plan& Runner::add_plan(const Request& request, int64_t skipped_tokens) {
  const ScopedValue eager(modes(), Modes{.grad_enabled = false});
  const Phase& phase = program_.phases()[request.phase];
  const Bindings* bindings = &request.bind();
  Bindings with_rows;
  if (phase.packing) {
    bindings = &(with_rows = *bindings);
    with_rows[phase.packing->rows] =
        substitute(phase.packing->all_tokens, with_rows) - std::max<int64_t>(skipped_tokens, 0);
  }
  current_ = nullptr;
  Charge charge(phase.plan_bytes);
  Plan plan = make_plan(skipped_tokens == kCounting ? phase.packing->counting : phase.stage, request.inputs,
                        *bindings);
  if (program_.admit && skipped_tokens == 0) program_.admit(plan);
  std::vector<Entry>& plans = plans_[request.phase];
  const size_t room = std::clamp<size_t>(kCachedSteps / plans_.size() / (plan.steps.size() + 1),
                                         phase.packing ? 6 : 2, kCachedPlans);
  while (plans.size() >= room) plans.pop_back();
  plans.emplace(plans.begin(), hash_of(key_),
                std::make_unique<Cached>(key_, std::move(plan), std::move(charge)));
  return *(current_ = &plans.front().second->plan);
}

void Runner::check_supplied(const Plan& plan, TensorList inputs, TensorList outputs) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& out = outputs[i];
    if (!out) continue;
    const std::string& name = program_.graph().outputs[i].first;
    if (out.dtype() != plan.outputs[i].dtype() || out.sizes() != plan.outputs[i].sizes()) {
      fail("output {}: expected {}, found {}", quote(name), to_string(type_of(plan.outputs[i])),
           to_string(type_of(out)));
    }
    if (!out.is_contiguous() || !out.impl().storage->writable) {
      fail("output {}: expected a writable row-major tensor", quote(name));
    }
    if (!plan.backend->holds(out))
      fail("output {}: expected a tensor on {}", quote(name), plan.backend->name());
    const auto overlaps = [&](const Tensor& other) { return other && may_overlap(out, other); };
    if (std::ranges::any_of(inputs, overlaps) ||
        std::any_of(outputs.begin(), outputs.begin() + i, overlaps)) {
      fail("output {} overlaps an input or another output", quote(name));
    }
    ++out.impl().storage->version;
  }
}

void Runner::run_plan(const Plan& plan, TensorList inputs, std::span<Tensor> outputs,
                      const OutputSupplier* supply) {
  if (supply) (*supply)(plan.outputs);
  check_supplied(plan, inputs, {outputs.data(), outputs.size()});
  // Outputs that the caller supplies count against the memory limit, like those that the run allocates.
  Charge supplied;
  if (current_meter()) {
    for (const Tensor& out : outputs) supplied.add(out ? out.nbytes() : 0);
  }
  results_.assign(outputs.begin(), outputs.end());
  result_memory_.clear();
  for (size_t i = 0; i < results_.size(); ++i) {
    const Tensor& planned = plan.outputs[i];
    if (!results_[i])
      results_[i] = plan.backend->allocate_tensor(type_of(planned),
                                                  planned.is_contiguous() ? Ints() : planned.strides());
    result_memory_.push_back(results_[i].bytes());
  }
  // The arena is allocated last, since under a memory limit any other allocation may free it.
  if (!arena_ || arena_->bytes < plan.arena_bytes) {
    arena_ = nullptr;  // So that the old and the new are never both resident.
    arena_ = plan.backend->allocate(plan.arena_bytes, Lifetime::kArena);
  }
  const ScopedValue stepping(is_stepping_, true);
  for (size_t i = 0; i < inputs.size(); ++i) plan.inputs[i].impl().storage->data = inputs[i].bytes();
  plan.place(arena_->data, result_memory_);
  run_steps(plan);
  std::move(results_.begin(), results_.end(), outputs.begin());
}

}  // namespace ebb
