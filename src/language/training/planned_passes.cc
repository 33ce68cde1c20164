#include "language/training/planned_passes.h"

#include <bit>
#include <unordered_set>

#include "core/allocator.h"
#include "core/check.h"
#include "core/threads/parallel.h"
#include "core/units.h"
#include "ebb/autograd.h"
#include "language/training/loss_graph.h"
#include "language/training/recomputation.h"
#include "runtime/plan/arena.h"
#include "runtime/plan/placement.h"
#include "runtime/run/runner.h"

namespace ebb::language {
namespace {

/// A node's steps follow each other, so any that come after a gap compute it again.
void mark_repeats(Plan& plan) {
  std::unordered_set<const Node*> seen;
  const Step* last = nullptr;
  for (Step& step : plan.steps) {
    step.is_repeat = last && last->node == step.node ? last->is_repeat : !seen.insert(step.node).second;
    last = &step;
  }
}

class PlannedPasses final : public Passes {
 public:
  PlannedPasses(const CachedStep& step, std::span<const LowRank> parts)
      : graph_(
            trace_loss(step.graph, parts, [this](size_t index, const Tensor& x) { (*receive_)(index, x); })) {
    for (const LowRank& part : parts) parameters_.insert(parameters_.end(), {part.a, part.b});
    // A graph that was exported for one token may fail only once the number of rows is known.
    if (step.is_one_text) plan(recomputation_.forward(), 3, 2);
  }

  const Graph& graph() const override { return graph_; }
  const Weights& weights() const override { return weights_; }

  int64_t ample_bytes(int64_t rows) const override { return arena_for(rows, 0); }
  int64_t least_bytes(int64_t rows) const override { return arena_for(rows, recomputation_.highest_level()); }
  Plan outline(int64_t bytes, int64_t rows) override { return plan_within(bytes, rows, rows); }

  void load(int64_t bytes, int64_t /*most_bytes*/) override {
    weights_.load();
    arena_ = allocate_lasting_storage(bytes);
  }

  Tensor train_on(TensorList batch, const ReceiveGradient& receive) override {
    const ScopedValue receiving(receive_, &receive);
    return run(plan_within(arena_->bytes, batch[kBatchIds].numel(), batch[kBatchWanted].numel()), batch);
  }

  Tensor score(TensorList batch) override {
    return run(plan(recomputation_.forward(), batch[kBatchIds].numel(), batch[kBatchWanted].numel()), batch);
  }

 private:
  // No waves are formed: they would keep tensors alive in ways that depend on the sizes.
  Plan plan(std::vector<const Node*> nodes, int64_t rows, int64_t labels) const {
    const Bindings sizes{{"rows", rows}, {"wanted", labels}};
    Stage stage{.nodes = std::move(nodes), .outputs = {graph_.outputs[0].second}};
    for (const auto& [name, x] : graph_.inputs) stage.inputs.push_back(x);
    Tensors layouts;
    for (const Tensor& x : TensorList(stage.inputs).first(stage.inputs.size() - parameters_.size()))
      layouts.push_back(
          make_tensor(std::make_shared<detail::Storage>(), {x.dtype(), substitute(x.shape(), sizes)}));
    layouts.insert(layouts.end(), parameters_.begin(), parameters_.end());
    Plan plan = record_steps(stage, layouts, sizes);
    mark_repeats(plan);
    place_concatenated(plan);
    lay_out_memory(plan);
    return plan;
  }

  // A smaller pass has smaller tensors, but its kernels may take more scratch, and its arena may have wider
  // gaps.
  int64_t arena_for(int64_t rows, int64_t level) const {
    constexpr int64_t kScratchBytes = 1 << 20;
    const int64_t bytes = plan(recomputation_.order(level), rows, rows).arena_bytes;
    return bytes + bytes / 8 + kScratchBytes * thread_count();
  }

  /// The plan that repeats least within an arena of `bytes`. `labels` counts the rows that have one.
  Plan plan_within(int64_t bytes, int64_t rows, int64_t labels) {
    // Similar numbers of rows share a search. Its level is only a start, so it need not be exact.
    const auto similar = static_cast<int64_t>(std::max<uint64_t>(std::bit_floor<uint64_t>(rows) / 16, 1));
    const int64_t highest = recomputation_.highest_level();
    const auto [known, is_new] = levels_.try_emplace({bytes, rows / similar * similar}, 0);
    int64_t& level = known->second;
    const auto plan_at = [&](int64_t tried) { return plan(recomputation_.order(tried), rows, labels); };
    for (;; ++level) {
      if (Plan found = plan_at(level); found.arena_bytes <= bytes) return found;
      require(level < highest, "a pass over {} tokens does not fit the {} that were planned for activations",
              rows, format_bytes(static_cast<double>(bytes)));
      for (int64_t fits = highest; is_new && fits - level > 1;) {
        const int64_t middle = (level + fits) / 2;
        (plan_at(middle).arena_bytes <= bytes ? fits : level) = middle;
      }
    }
  }

  Tensor run(const Plan& plan, TensorList batch) const {
    const NoGrad no_grad;
    require(plan.arena_bytes <= arena_->bytes,
            "a pass does not fit the memory that was planned for activations");
    for (size_t i = 0; i < plan.inputs.size(); ++i) {
      const Tensor& x = i < batch.size() ? batch[i] : parameters_[i - batch.size()];
      plan.inputs[i].impl().storage->data = x.bytes();
    }
    Tensor loss = allocate_tensor(type_of(plan.outputs[0]));
    plan.place(arena_->data, {loss.bytes()});
    run_steps(plan);
    return loss;
  }

  Tensors parameters_;
  const ReceiveGradient* receive_ = nullptr;  ///< Of the pass in progress.
  Graph graph_;
  Weights weights_{graph_, cpu_backend()};
  const Recomputation recomputation_{graph_};
  /// By an arena's bytes and a number of rows: the lowest level of recomputation that fits.
  std::map<std::pair<int64_t, int64_t>, int64_t> levels_;
  std::shared_ptr<detail::Storage> arena_;
};

}  // namespace

std::unique_ptr<Passes> make_planned_passes(const CachedStep& step, std::span<const LowRank> parts) {
  return std::make_unique<PlannedPasses>(step, parts);
}

}  // namespace ebb::language
