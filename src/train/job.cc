#include "train/job.h"

#include "analysis/work.h"
#include "core/arithmetic.h"
#include "core/check.h"
#include "core/threads/parallel.h"
#include "core/units.h"
#include "ebb/autograd.h"
#include "graph/tracer.h"
#include "ops/accelerator.h"
#include "runtime/plan/footprint.h"

namespace ebb::train {
namespace {

// The memory for each node of a traced step: in its graph, its plan, and a second plan while one is being
// tried.
constexpr int64_t kNodeBytes = 8 << 10;

std::optional<int64_t> most_rows_of(const Objective& objective, const Workload& workload) {
  return objective.fixed_rows() ? objective.fixed_rows() : workload.most_rows;
}

}  // namespace

Job::Job(const Settings& settings, const nn::OnnxModule& model, const Objective& objective, Workload workload)
    : settings_(settings),
      backend_(backend_for(settings.device)),
      model_(model),
      objective_(objective),
      workload_(std::move(workload)),
      pacing_(Pacing::of(settings, workload_.rows, most_rows_of(objective, workload_))),
      validation_pacing_(pacing_.for_validation(workload_.validation_rows)),
      updater_(settings, model.named_parameters(), model.state(),
               workload_.is_cut || pacing_.rank_rows > pacing_.batch_rows),
      training_([&](TensorList batch) { return objective.loss(batch); }, model.state(), &backend_),
      scoring_([&](TensorList batch) { return objective.scores(batch); }, model.state(), &backend_) {
  try {
    plan();
  } catch (const NotTraceable& error) {
    obstacle_ = error.what();
  }
}

int64_t Job::largest_rows() const {
  return has_sequences() ? workload_.largest[0].rows : *pacing_.batch_sizes().rbegin();
}

void Job::plan() {
  std::vector<BatchSize> sizes = workload_.largest;
  sizes.insert(sizes.end(), workload_.largest_held_out.begin(), workload_.largest_held_out.end());
  if (sizes.empty()) sizes = {{largest_rows()}, {validation_pacing_.step_rows}};
  int64_t batch_bytes = 0;
  for (const BatchSize& size : sizes) {
    int64_t bytes = 0;
    for (const Tensor& x : batch_like(size)) bytes += x.nbytes();
    batch_bytes = std::max(batch_bytes, bytes);
  }
  // One batch is read while another is used.
  budget_ = {.weights = model_.weights_bytes(),
             .optimizer = on_heap(updater_.state_bytes()),
             .gradients = on_heap(updater_.gradient_bytes()),
             .data = on_heap(2 * batch_bytes + workload_.reader_bytes),
             .program = process_bytes(model_.graph(), thread_count() + 1) + mpi_bytes(settings_)};
  has_sequences() ? plan_sequences() : plan_rows();
  budget_.data += std::max<int64_t>(workload_.preparation_bytes - budget_.total(), 0);
}

void Job::count(const TracedStep& step) {
  budget_.weights += step.constant_bytes();
  budget_.program += kNodeBytes * std::ssize(step.graph().nodes);
}

void Job::plan_rows() {
  std::vector<TracedStep*> steps;
  for (const bool trains : {true, false}) {
    const GradMode mode(trains);
    for (const int64_t rows : (trains ? pacing_ : validation_pacing_).batch_sizes())
      count(*steps.emplace_back(
          (trains ? training_ : scoring_).find_or_trace(objective_.batch_like(rows)).first));
  }
  const int64_t room = settings_.memory - budget_.total();
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (settings_.memory > 0) (*step)->fit(std::max(room, budget_.activations));
    budget_.activations = std::max(budget_.activations, (*step)->plan().arena_bytes);
  }
}

// There are too many sizes of batch to plan them all now, so each is planned when it comes. A smaller batch
// may leave larger gaps in its arena, so the largest ones must leave a tenth of theirs spare.
void Job::plan_sequences() {
  const auto for_each_largest = [&](const auto& visit) {
    for (const bool trains : {false, true}) {
      const GradMode mode(trains);
      for (const BatchSize& size : trains ? workload_.largest : workload_.largest_held_out)
        visit(trains ? training_ : scoring_, size);
    }
  };
  const Stepper* counted = nullptr;
  for_each_largest([&](Stepper& stepper, BatchSize size) {
    if (std::exchange(counted, &stepper) == &stepper) return;
    const std::optional<int64_t> fixed = objective_.fixed_rows();
    stepper.trace_for_any_size(objective_.batch_like(fixed ? Dim(*fixed) : Tracer::new_symbol(),
                                                     Tracer::new_symbol(), Tracer::new_symbol()));
    const TracedStep& step = stepper.resized_for(batch_like(size));
    count(step);
    if (fixed > 1) count(step);  // A batch that lacks rows has a step of its own.
  });
  const int64_t room = (settings_.memory - budget_.total()) / 11 * 10;
  int64_t arena = 0;
  for_each_largest([&](Stepper& stepper, BatchSize size) {
    TracedStep& step = stepper.resized_for(batch_like(size));
    step.fit(settings_.memory > 0 ? std::max(room, arena) : INT64_MAX);
    arena = std::max(arena, step.plan().arena_bytes);
  });
  budget_.activations = ceil_div(arena, int64_t{10}) * 11;
}

std::string Job::alternatives() const {
  std::string text = fmt::format("--memory {}MiB would fit", mebibytes(budget_.total()));
  Settings smaller = settings_;
  smaller.memory = 1;  // So that each job is planned in the least memory.
  smaller.batch = std::min(smaller.batch, pacing_.rows);
  int64_t bytes = budget_.total();
  // A smaller batch helps only with activations and data.
  const bool can_fit = budget_.total() - budget_.activations - budget_.data < settings_.memory;
  while (!has_sequences() && smaller.batch > 1 && bytes > settings_.memory) {
    smaller.batch = can_fit ? smaller.batch / 2 : 1;
    bytes = Job(smaller, model_, objective_, workload_).budget().total();
  }
  if (bytes < budget_.total())
    text += fmt::format("; --batch {} would need {} MiB", smaller.batch, mebibytes(bytes));
  if (updater_.state_bytes() > 0 && settings_.optimizer != "sgd") {
    text +=
        fmt::format("; --optimizer sgd would need {} MiB",
                    mebibytes(std::max(budget_.total() - budget_.optimizer, workload_.preparation_bytes)));
  }
  return text;
}

void Job::require_fit() const {
  require(settings_.memory == 0 || obstacle_.empty(), "the memory of this job cannot be planned: {}",
          obstacle_);
  if (fits()) return;
  fail("training needs at least {}; --memory is {}.\n       {}.", to_string(budget_),
       format_bytes(settings_.memory), alternatives());
}

std::pair<CostReport, int64_t> Job::cost() {
  const GradMode mode(true);
  const Tensors batch = batch_like(has_sequences() ? workload_.largest[0] : BatchSize{largest_rows()});
  return cost_of_plan(step_for(training_, batch).plan(), budget_);
}

std::pair<CostReport, int64_t> cost_of_plan(const Plan& plan, const Budget& budget) {
  CostReport report{.memory = {budget.weights, budget.activations, budget.total(), alive_at_peak(plan)}};
  int64_t repeated = 0;
  for (const Step& step : plan.steps) {
    const Cost cost = cost_of(step);
    report.total += counts_of(cost);
    repeated += step.is_repeat ? cost.flops.value() : 0;
    const std::string name = step.node ? step.node->name : "";
    report.nodes.push_back({step.is_repeat ? name + " (again)" : name, std::string(step.op->name),
                            step.node ? step.node->kind : "", counts_of(cost)});
  }
  predict(report, plan, thread_count());
  return {report, repeated};
}

TracedStep& Job::step_for(Stepper& stepper, TensorList batch) const {
  if (!has_sequences()) return *stepper.find_or_trace(batch).first;
  TracedStep& step = stepper.resized_for(batch);
  require(step.fit_quickly(budget_.activations),
          "a batch of {} needs {} for activations, and {} were planned", batch[0].shape(),
          format_bytes(step.plan().arena_bytes), format_bytes(budget_.activations));
  return step;
}

Tensor Job::run(Stepper& stepper, TensorList batch) {
  const GradientSink sink = [&](size_t index, const Tensor& gradient) { updater_.receive(index, gradient); };
  if (!obstacle_.empty()) return stepper.run_eagerly(batch, sink);
  return step_for(stepper, batch).run(batch, arena_.reserve(budget_.activations, backend_), sink);
}

Tensor Job::train_on(TensorList batch) {
  const GradMode mode(true);
  return run(training_, batch);
}

Tensor Job::score(TensorList batch) {
  const NoGrad no_grad;
  return run(scoring_, batch);
}

}  // namespace ebb::train
