#include "runtime/scheduler.h"

#include <map>

#include "core/parallel.h"
#include "runtime/arena.h"

namespace ebb {
namespace {

constexpr size_t kNone = Buffer::kNone;

// A round model of a present-day core, in nanoseconds. It is fixed, so that a plan is the same on every run.
constexpr double kCall = 60;
constexpr double kPerFlop = 1.0 / 80;
constexpr double kPerByte = 1.0 / 50;
constexpr double kForkAndJoin = 1500;
// A longer step keeps the threads busy by itself. Steps are not moved across it, which bounds the memory that
// reordering can cost, nor across an impure one.
constexpr double kLongStep = 100'000;

struct Chain {
  size_t level;  // One more than that of any chain that it depends on.
  std::vector<size_t> steps;
  double time_alone = 0;
  double time_shared = 0;  // With all threads on each step in turn.
};

class Scheduler {
 public:
  Scheduler(Plan& plan, int threads)
      : plan_(plan),
        threads_(threads),
        parents_(plan.steps.size()),
        children_(plan.steps.size()),
        chain_of_(plan.steps.size()) {
    std::vector<size_t> writer(plan.buffers.size(), kNone);
    for (size_t now = 0; now < plan.steps.size(); ++now) {
      for (const Tensor& x : plan.steps[now].in) {
        const size_t index = buffer_of(plan, x);
        if (index != kNone && writer[index] != kNone) parents_[now].push_back(writer[index]);
      }
      std::sort(parents_[now].begin(), parents_[now].end());
      parents_[now].resize(std::unique(parents_[now].begin(), parents_[now].end()) - parents_[now].begin());
      for (const size_t parent : parents_[now]) ++children_[parent];
      for (const Tensor& x : plan.steps[now].out) {
        if (const size_t index = buffer_of(plan, x); index != kNone) writer[index] = now;
      }
    }
  }

  void run() {
    size_t start = 0;
    for (size_t now = 0; now < plan_.steps.size(); ++now) {
      if (const double time = estimated_nanoseconds(plan_.steps[now]);
          time < kLongStep && plan_.steps[now].op->pure) {
        add_to_chain(now, start, time);
      } else {
        form_waves(std::exchange(start, now + 1));
      }
    }
    form_waves(start);
  }

 private:
  // A step continues the chain of its deepest parent if it is that parent's only child, and no other parent
  // is as deep. Parents before `start` have finished.
  void add_to_chain(size_t now, size_t start, double time) {
    size_t deepest = kNone;
    size_t level = 0;
    bool continues = false;
    for (const size_t parent : parents_[now]) {
      if (parent < start) continue;
      const size_t after = chains_[chain_of_[parent]].level + 1;
      if (after >= level) continues = after > level && children_[parent] == 1;
      if (after > level) deepest = parent;
      level = std::max(level, after);
    }
    chain_of_[now] = continues ? chain_of_[deepest] : chains_.size();
    Chain& chain = continues ? chains_[chain_of_[now]] : chains_.emplace_back(Chain{level, {}});
    chain.steps.push_back(now);
    chain.time_alone += time;
    chain.time_shared += std::min(time, time / threads_ + kForkAndJoin);
  }

  bool pays(const std::vector<const Chain*>& chains) const {
    // Each chain goes to the thread that is free first.
    std::vector<double> busy(threads_);
    double in_turn = 0;
    for (const Chain* chain : chains) {
      *std::min_element(busy.begin(), busy.end()) += chain->time_alone;
      in_turn += chain->time_shared;
    }
    return chains.size() > 1 && *std::max_element(busy.begin(), busy.end()) + kForkAndJoin < in_turn;
  }

  void form_waves(size_t start) {
    const std::vector<Chain> chains = std::exchange(chains_, {});
    std::map<size_t, std::vector<const Chain*>> levels;
    for (const Chain& chain : chains) levels[chain.level].push_back(&chain);
    if (std::none_of(levels.begin(), levels.end(), [&](const auto& level) { return pays(level.second); }))
      return;

    std::vector<Step> ordered;
    for (const auto& [level, members] : levels) {
      const uint32_t wave = pays(members) ? ++waves_ : 0;
      for (uint32_t chain = 0; chain < members.size(); ++chain) {
        for (const size_t index : members[chain]->steps) {
          Step& step = ordered.emplace_back(std::move(plan_.steps[index]));
          step.wave = wave;
          step.chain = chain;
        }
      }
    }
    std::move(ordered.begin(), ordered.end(), plan_.steps.begin() + static_cast<ptrdiff_t>(start));
  }

  Plan& plan_;
  const int threads_;
  std::vector<SmallVector<size_t, 3>> parents_;
  std::vector<size_t> children_;
  std::vector<size_t> chain_of_;
  std::vector<Chain> chains_;  // Of the steps since the last long one.
  uint32_t waves_ = 0;
};

}  // namespace

double estimated_nanoseconds(const Step& step) {
  if (!step.op->cost) return kLongStep;
  const SmallVector<bool, 8> is_weight(step.in.size(), false);
  const Cost cost = step.op->cost({step.in, step.out, step.attrs, is_weight});
  const auto count = [](const Dim& dim) { return static_cast<double>(dim.value()); };
  return kCall + count(cost.flops) * kPerFlop +
         (count(cost.bytes_read) + count(cost.bytes_written)) * kPerByte;
}

void schedule(Plan& plan) {
  if (thread_count() > 1) Scheduler(plan, thread_count()).run();
}

std::vector<Wave> find_waves(const Plan& plan) {
  std::vector<Wave> waves;
  for (size_t now = 0; now < plan.steps.size(); ++now) {
    const Step& step = plan.steps[now];
    if (step.wave == 0) continue;
    if (now == 0 || plan.steps[now - 1].wave != step.wave) {
      waves.push_back({{now, now + 1}});
    } else if (plan.steps[now - 1].chain != step.chain) {
      waves.back().starts.push_back(now + 1);
    } else {
      waves.back().starts.back() = now + 1;
    }
  }
  return waves;
}

}  // namespace ebb
