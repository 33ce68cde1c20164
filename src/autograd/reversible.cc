// Each branch becomes one step of the graph, whose inputs are the two streams and whatever else the branch
// used. Its backward runs the branch's own, inner graph. The memory modes differ only in where that graph
// comes from, which is why their gradients have the same bits.

#include "ebb/reversible.h"

#include <cmath>

#include "autograd/backward.h"
#include "autograd/branches.h"
#include "autograd/repeatable.h"
#include "autograd/streams.h"
#include "autograd/tape.h"
#include "core/check.h"
#include "ebb/autograd.h"
#include "ebb/ops/movement.h"

namespace ebb {
namespace autograd {
namespace {

using Memory = ReversibleOptions::Memory;

/// Drops all that steps save. Forward records a branch's graph only to learn which tensors the branch uses.
struct Discarder final : Keeper {
  size_t keep(const Tensor&) override { return 0; }
  Tensor produce(size_t, std::string_view reader) override {
    fail(R"(backward: {} ran inside a reversible branch, whose tensors cannot be used outside it )"
         R"(unless memory is "store")",
         reader);
  }
};

Tensor with_edge(const Tensor& value, const Edge& edge) {
  Tensor x = alias(value);
  if (edge) set_edge(x, edge);
  return x;
}

/// Where the gradients of a branch's two streams go.
struct StreamEdges {
  Edge source;
  Edge target;
};

/// One forward call of a reversible sequence, shared by the steps that it records. With Memory::kReverse
/// their backward undoes the branches, last first, on its streams.
class Run : public std::enable_shared_from_this<Run> {
 public:
  Run(std::vector<Branch> branches, const ReversibleOptions& options)
      : branches_(std::move(branches)),
        options_(options),
        records_(branches_.size()),
        exact_(std::none_of(branches_.begin(), branches_.end(),
                            [](const Branch& branch) { return branch.coupling.forward != nullptr; })) {}

  Tensor forward(const Tensor& x);

  /// `recompute` and `reverse` record the inner graph of branch `index` again: from streams that were kept,
  /// or by undoing the branch.
  Tensor recompute(size_t index, const Tensor& source, const Tensor& target, const StreamEdges& edges) {
    const Tensors results = call(index, with_edge(source, edges.source));
    require_same(index, results);
    return inner_output(index, target, edges.target, results);
  }

  Tensor reverse(size_t index, const StreamEdges& edges) {
    if (position_ <= index) {
      require(
          at_end_.has_value(),
          "backward: cannot go through a reversible sequence a second time; pass retain_graph=True to the "
          "earlier call");
      streams_ = at_end_->clone();
      position_ = branches_.size();
    }
    if (is_graph_retained() && !at_end_ && position_ == branches_.size()) at_end_ = streams_.clone();
    while (position_ > index + 1) undo({});  // Branches that this backward had no use for.
    return undo(edges);
  }

  [[noreturn]] static void refuse_difference(size_t index) {
    fail(
        "{}: it did not repeat its own result in backward. It must depend only on its arguments, its "
        "parameters and Ebb's random numbers, and none of those, nor its training mode, may change before "
        "then",
        branch_name(index));
  }

 private:
  struct Record {
    std::optional<Repeatable> repeatable;  ///< Set once the branch has run.
    uint32_t fingerprint = 0;              ///< Of its results.
    std::unique_ptr<Sketch> sketch;        ///< Of its target beforehand, if undoing it will be inexact.
  };

  void run_branches(std::array<Edge, 2>& edges);
  Edge record_step(size_t index, const StreamEdges& edges, uint64_t since, TensorList results,
                   const Tensor& output);

  /// Runs a branch, or repeats its first run.
  Tensors call(size_t index, const Tensor& source) {
    Tensors results;
    const auto compute = [&] { results = call_branch(branches_[index], index, source); };
    std::optional<Repeatable>& repeatable = records_[index].repeatable;
    repeatable ? repeatable->repeat(compute) : repeatable.emplace().run(compute);
    return results;
  }

  /// The output of a branch's inner graph: what it adds to the target stream or, with any other coupling, the
  /// stream's new value.
  Tensor inner_output(size_t index, const Tensor& target, const Edge& edge, TensorList results) const {
    return exact_ ? results[0]
                  : couple(branches_[index], index, Direction::kForward, with_edge(target, edge), results);
  }

  void require_same(size_t index, TensorList results) const {
    if (fingerprint(results) != records_[index].fingerprint) refuse_difference(index);
  }

  void require_small_drift(size_t index) const {
    const Sketch& original = *records_[index].sketch;
    const double distance = Sketch(streams_.precise(target_of(index))).distance(original);
    // The other stream's norm counts too, since a stream such as a velocity may start as zero.
    const double norm = std::hypot(original.norm(), Sketch(streams_.precise(source_of(index))).norm());
    if (distance <= options_.max_drift * norm) return;
    fail(
        R"({}: the stream that backward rebuilt has drifted by {:.1e} of the streams' norm, and max_drift is )"
        R"({:.1e}. Its coupling loses too much at this depth, or it did not repeat its own result; )"
        R"(memory="recompute" needs no inverse)",
        branch_name(index), distance / norm, options_.max_drift);
  }

  Tensor undo(const StreamEdges& edges) {
    const size_t index = position_ - 1;
    const size_t target = target_of(index);
    const Tensors results = call(index, with_edge(streams_.value(source_of(index)), edges.source));
    if (exact_) require_same(index, results);
    position_ = 0;  // Marks the streams as unusable, in case what follows throws.
    if (exact_) {
      streams_.subtract(target, results[0]);
    } else {
      const NoGrad unrecorded;
      streams_.set(target,
                   couple(branches_[index], index, Direction::kInverse, streams_.precise(target), results));
      require_small_drift(index);
    }
    position_ = index;
    return inner_output(index, streams_.precise(target), edges.target, results);
  }

  const std::vector<Branch> branches_;
  const ReversibleOptions options_;
  std::vector<Record> records_;
  const bool exact_;
  Streams streams_;
  size_t position_ = 0;  ///< How many branches `streams_` has been through.
  std::optional<Streams> at_end_;
};

/// Input 0 is the target stream, where the branch only adds to it. The rest are the inner graph's frontier.
class BranchStep final : public Step {
 public:
  /// The output of the inner graph, and the time at which that graph starts.
  using InnerGraph = std::pair<Tensor, uint64_t>;

  BranchStep(Edges edges, size_t index, std::function<InnerGraph()> inner_graph)
      : Step(std::move(edges)), index_(index), inner_graph_(std::move(inner_graph)) {}

  std::string_view name() const override { return "reversible"; }

  Tensors backward(TensorList gradients, List<bool> needs) override {
    if (is_grad_enabled()) fail("{}: second derivatives are not supported", branch_name(index_));
    if (!inner_graph_) refuse_second_backward();
    Tensors results(inputs.size());
    results[0] = gradients[0];
    Edges wanted;
    for (size_t i = 1; i < inputs.size(); ++i) {
      if (needs[i]) wanted.push_back(inputs[i]);
    }
    if (wanted.empty()) return results;

    auto [output, since] = inner_graph_();
    if (List<Edge>(frontier({output}, since)) != List<Edge>(inputs).subspan(1))
      Run::refuse_difference(index_);
    output = with_edge(placeholder(type_of(output)), edge_of(output));  // Its elements are not needed.
    Tensors found = backward_within({output}, gradients, since, wanted, is_graph_retained());
    for (size_t i = 1, next = 0; i < inputs.size(); ++i) {
      if (needs[i]) results[i] = std::move(found[next++]);
    }
    return results;
  }

  void release() override { inner_graph_ = nullptr; }

 private:
  size_t index_;
  std::function<InnerGraph()> inner_graph_;
};

/// Calls `build` for a new inner graph each time.
std::function<BranchStep::InnerGraph()> rebuilding(auto build) {
  return [build] {
    const GradMode recording(true);
    const uint64_t since = Step::now();
    return BranchStep::InnerGraph(build(), since);
  };
}

Edge Run::record_step(size_t index, const StreamEdges& edges, uint64_t since, TensorList results,
                      const Tensor& output) {
  Edges inputs = frontier({output}, since);
  const Edge added_to = exact_ ? edges.target : Edge();
  const Tensor& source = streams_.value(source_of(index));
  const Tensor target = exact_ ? Tensor() : streams_.precise(target_of(index));
  if (options_.memory == Memory::kReverse && !exact_) {
    records_[index].sketch = std::make_unique<Sketch>(target);
  } else if (options_.memory != Memory::kStore) {
    records_[index].fingerprint = fingerprint(results);
  }
  if (inputs.empty() && !added_to) return {};
  inputs.insert(inputs.begin(), added_to);

  std::function<BranchStep::InnerGraph()> inner_graph;
  switch (options_.memory) {
    case Memory::kReverse:
      inner_graph = rebuilding([=, run = shared_from_this()] { return run->reverse(index, edges); });
      break;
    case Memory::kRecompute:
      inner_graph =
          rebuilding([=, run = shared_from_this()] { return run->recompute(index, source, target, edges); });
      break;
    case Memory::kStore:
      inner_graph = [since, kept = with_edge(placeholder(type_of(output)), edge_of(output))] {
        return BranchStep::InnerGraph(kept, since);
      };
  }
  const auto step = make_step<BranchStep>(std::move(inputs), index, std::move(inner_graph));
  step->outputs.push_back(Output(source));
  return {step};
}

void Run::run_branches(std::array<Edge, 2>& edges) {
  for (size_t index = 0; index < branches_.size(); ++index) {
    const size_t target = target_of(index);
    const StreamEdges before{edges[source_of(index)], edges[target]};
    const uint64_t since = Step::now();
    const Tensors results = call(index, with_edge(streams_.value(source_of(index)), before.source));
    const Tensor output = inner_output(index, streams_.precise(target), before.target, results);
    if (is_grad_enabled()) edges[target] = record_step(index, before, since, results, output);

    if (!exact_) streams_.set(target, output);
    const bool stays_finite = exact_ ? streams_.add(target, output) : is_finite(streams_.value(target));
    if (!stays_finite) fail("{}: its result makes the stream not finite", branch_name(index));
  }
}

Tensor Run::forward(const Tensor& x) {
  const Tensors halves = split_streams(x, branches_, options_.split_dim);
  require(is_finite(x), "reversible block 0: the input is not finite");

  streams_ = exact_ ? Streams::fixed_point(halves) : Streams::floating(halves);
  std::array edges{edge_of(halves[0]), edge_of(halves[1])};
  {
    const auto discarder = std::make_shared<Discarder>();
    const ScopedValue keeping(keeper(), options_.memory == Memory::kStore ? keeper() : discarder.get());
    run_branches(edges);
  }
  position_ = branches_.size();
  Tensor y = cat({with_edge(streams_.value(0), edges[0]), with_edge(streams_.value(1), edges[1])},
                 options_.split_dim);
  if (options_.memory != Memory::kReverse) streams_ = {};
  return y;
}

}  // namespace
}  // namespace autograd

Tensor reversible(const Tensor& x, std::vector<Branch> branches, const ReversibleOptions& options) {
  require(options.max_drift >= 0, "reversible: max_drift is {}; expected zero or more", options.max_drift);
  // Fixed point needs the elements' values, which do not exist inside a trace or vmap.
  if (modes().tracer || modes().transforms > 0)
    return autograd::apply_plainly(x, branches, options.split_dim, autograd::Direction::kForward);
  return std::make_shared<autograd::Run>(std::move(branches), options)->forward(x);
}

}  // namespace ebb
