#include "ebb/profile.h"

#include <atomic>
#include <map>

#include "analysis/device_machine.h"
#include "analysis/work.h"
#include "core/check.h"
#include "core/threads/parallel.h"
#include "ops/accelerator.h"
#include "ops/execute.h"
#include "platform/clock.h"
#include "platform/cpu.h"
#include "runtime/plan/footprint.h"
#include "runtime/run/runner.h"

namespace ebb {
namespace {

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

std::string list_types(Operands operands) {
  constexpr size_t kMostListed = 4;
  std::string text;
  for (const Tensor& x : operands.first(std::min(operands.size(), kMostListed))) {
    if (x) text += (text.empty() ? "" : " ") + to_string(type_of(x));
  }
  return operands.size() > kMostListed ? text + " ..." : text;
}

/// Times kernel calls over one or more runs. Calls that differ in neither node nor types share a row.
class CallLog final : public StepObserver {
 public:
  void start_run() {
    charge(4 * kEventBytes);
    runs_.emplace_back().reserve(rows_.size());
    clock_ = {};
  }

  ProfileEvent& time(const Node* node, const Kernel& kernel, const Call& call) {
    const size_t index = row_for(node, call.op, call);
    if (Row& row = rows_[index]; row.first_run == runs_.size()) {
      const Cost cost = cost_of_call(node, call);
      row.profile.counts += counts_of(cost);
      row.work = Work(call.op, call.attrs, cost);
      ++row.profile.calls;
    }
    charge(runs_.size() == 1 ? kReportedEventBytes : kEventBytes);
    const Backend& backend = backend_of(call.out);
    if (backend.device()) backend_ = &backend;
    backend.wait();
    const double start = clock_.seconds();
    kernel.run(call);
    backend.wait();
    const double seconds = clock_.seconds() - start;
    return runs_.back().emplace_back(ProfileEvent{index, start, seconds});
  }

  void run(const Plan& plan, const Step& step, const Call& call) override {
    const auto index = static_cast<size_t>(&step - plan.steps.data());
    if (index == 0) live_bytes_ = live_bytes(plan);
    time(step.node, *step.kernel, call).live_bytes = live_bytes_[index];
  }

  double run_seconds() const { return clock_.seconds(); }
  /// The CPU's, unless a call has run on a device.
  const Backend& backend() const { return *backend_; }
  size_t calls_in_run() const { return runs_.back().size(); }
  /// Whether it has begun to count against a memory limit.
  bool is_charged() const { return charge_.bytes() > 0; }

  /// Each row's median time, and the events of the median run.
  Profile summarise(const Machine& machine, int threads) && {
    std::vector<std::vector<double>> seconds(rows_.size(), std::vector<double>(runs_.size()));
    std::vector<double> totals(runs_.size());
    for (size_t run = 0; run < runs_.size(); ++run) {
      for (const ProfileEvent& event : runs_[run]) {
        seconds[event.node][run] += event.seconds;
        totals[run] += event.seconds;
      }
    }
    const auto* accelerator = dynamic_cast<const Accelerator*>(backend_);
    if (accelerator) threads = 1;
    Profile profile{
        .cpu = accelerator ? accelerator->status().name : cpu_name(),
        .threads = threads,
        .flops_per_second = machine.flops_per_second(threads),
        .cache_bytes_per_second = machine.bytes_per_second(0, threads),
        .memory_bytes_per_second = machine.bytes_per_second(Machine::kWorkingSets.back(), threads),
        .runs = std::ssize(runs_)};
    profile.events =
        std::move(runs_[std::find(totals.begin(), totals.end(), median(totals)) - totals.begin()]);

    int64_t most_live = 0;
    for (const ProfileEvent& event : profile.events) most_live = std::max(most_live, event.live_bytes);
    Setting setting{machine, threads, static_cast<double>(most_live)};
    for (const Row& row : rows_) setting.working_set += row.work.weight_bytes;
    for (size_t i = 0; i < rows_.size(); ++i) {
      NodeProfile& node = profile.nodes.emplace_back(std::move(rows_[i].profile));
      node.seconds = median(std::move(seconds[i]));
      node.attainable_seconds = static_cast<double>(node.calls) * attainable_seconds(rows_[i].work, setting);
    }
    return profile;
  }

 private:
  struct Row {
    NodeProfile profile;
    size_t first_run;  ///< The run that its counts come from.
    Work work;
  };

  // The memory that the log and its reports take. The first kAllowed bytes fit in the allowance that every
  // memory limit makes for the process itself.
  static constexpr int64_t kRowBytes = 4096, kReportedEventBytes = 1024, kEventBytes = 64,
                           kAllowed = 512 << 10;

  void charge(int64_t bytes) {
    bytes_ += bytes;
    if (bytes_ > kAllowed && current_meter()) charge_.add(bytes);
  }

  size_t row_for(const Node* node, const Operator& op, const Call& call) {
    key_.assign({reinterpret_cast<intptr_t>(node), reinterpret_cast<intptr_t>(&op)});
    for (const Operands operands : {call.in, call.out}) {
      for (const Tensor& x : operands) {
        key_.push_back(x ? -2 - static_cast<int>(x.dtype()) : -1);
        if (x) key_.insert(key_.end(), x.sizes().begin(), x.sizes().end());
      }
    }
    const auto [entry, is_new] = indices_.try_emplace(key_, rows_.size());
    if (is_new) {
      charge(kRowBytes);
      const NodeCost named{node ? node->name : "", std::string(op.name), node ? node->kind : ""};
      rows_.push_back({{named, list_types(call.in) + " -> " + list_types(call.out)}, runs_.size()});
    }
    return entry->second;
  }

  std::vector<Row> rows_;
  std::map<std::vector<int64_t>, size_t> indices_;
  std::vector<int64_t> key_;
  std::vector<std::vector<ProfileEvent>> runs_;
  std::vector<int64_t> live_bytes_;  ///< By step, of the plan that is running.
  const Backend* backend_ = &cpu_backend();
  Stopwatch clock_;
  int64_t bytes_ = 0;
  Charge charge_;
};

/// The bytes of the results that something still holds.
class LiveResults {
 public:
  int64_t add(Operands results) {
    // With very many alive, looking at them all after every call would take quadratic time.
    if (++calls_since_sweep_ * 1024 >= alive_.size()) {
      calls_since_sweep_ = 0;
      std::erase_if(alive_, [&](const auto& entry) {
        const bool is_gone = entry.first.expired();
        if (is_gone) bytes_ -= entry.second;
        return is_gone;
      });
    }
    for (const Tensor& x : results) {
      const auto& storage = x.impl().storage;
      if (alive_.emplace(storage, storage->bytes).second) bytes_ += storage->bytes;
    }
    return bytes_;
  }

 private:
  std::map<std::weak_ptr<detail::Storage>, int64_t, std::owner_less<>> alive_;
  int64_t bytes_ = 0;
  size_t calls_since_sweep_ = 0;
};

Profile time_runs(const Model& model, const NamedTensors& inputs, double seconds, const Machine& machine) {
  const RunOptions options{.cancelled = cancel_check() ? *cancel_check() : nullptr};
  const auto timed_run = [&] {
    const Stopwatch watch;
    model.run(inputs, options);
    return watch.seconds();
  };
  model.impl().program->release_runners();  // So that the first run has to plan, and to touch its arena.
  const double first_run_seconds = timed_run();

  // Watching slows a run, so every other one goes unwatched and gives the total.
  constexpr size_t kMostEvents = 1 << 20;
  CallLog log;
  std::vector<double> totals;
  size_t events = 0;
  for (const Stopwatch all;
       totals.size() < 3 || (all.seconds() < seconds && events < kMostEvents && !log.is_charged());) {
    check_cancelled();
    totals.push_back(timed_run());
    const ScopedValue watching(run_context().observer, &log);
    log.start_run();
    model.run(inputs, options);
    events += log.calls_in_run() + 1;
  }

  Profile result = std::move(log).summarise(machine, model.impl().threads);
  result.load_seconds = model.impl().load_seconds;
  result.first_run_seconds = first_run_seconds;
  result.run_seconds = median(std::move(totals));
  return result;
}

}  // namespace

Profile profile(const Model& model, const NamedTensors& inputs, double seconds) {
  require(seconds >= 0 && seconds <= 3600, "profile: expected 0 to 3600 seconds, found {}", seconds);
  Machine machine;
  within_limit(model.impl(), order_inputs(model, inputs),
               [&] { machine = machine_behind(model.impl().program->backend()); });
  // Under a memory limit a run may be unwound and restarted. Making all the runs one job restarts the log
  // with them.
  Profile result;
  within_limit(model.impl(), {}, [&] { result = time_runs(model, inputs, seconds, machine); });
  return result;
}

class Profiler::Session final : public KernelObserver {
 public:
  /// The thread's own reference keeps its observer valid, even if the Profiler ends on another thread.
  static std::shared_ptr<Session>& current() {
    thread_local struct Holder {
      ~Holder() { kernel_observer() = nullptr; }
      std::shared_ptr<Session> session;
    } holder;
    return holder.session;
  }

  void run(const Kernel& kernel, const Call& call) override {
    if (is_over) {
      kernel_observer() = nullptr;
      return kernel.run(call);
    }
    log.time(nullptr, kernel, call).live_bytes = live.add(call.out);
  }

  CallLog log;
  LiveResults live;
  std::atomic<bool> is_over = false;
};

Profiler::Profiler() : session_(std::make_shared<Session>()) {
  std::shared_ptr<Session>& current = Session::current();
  require(!current || current->is_over, "profile: this thread is already being profiled");
  current = session_;
  kernel_observer() = session_.get();
  session_->log.start_run();
}

Profiler::~Profiler() {
  if (session_) session_->is_over = true;
}

Profile Profiler::stop() {
  require(session_ != nullptr, "profile: it has already been stopped");
  require(session_ == Session::current(), "profile: it must be stopped by the thread that started it");
  const double seconds = session_->log.run_seconds();
  kernel_observer() = nullptr;
  Session::current() = nullptr;
  const Machine machine = machine_behind(session_->log.backend());
  Profile result = std::move(std::exchange(session_, nullptr)->log).summarise(machine, thread_count());
  result.run_seconds = seconds;
  return result;
}

}  // namespace ebb
