#pragma once

#include <functional>

#include "runtime/plan/plan.h"
#include "runtime/plan/weights.h"

namespace ebb::train {

/// From one batch to a loss of one element.
using LossFunction = std::function<Tensor(TensorList batch)>;

/// Receives the gradient of the tensor at `index` of a step's state. It is called as soon as the step has
/// finished reading that tensor, so it may update it. The gradient is row-major, and its memory is reused
/// after the call.
using GradientSink = std::function<void(size_t index, const Tensor& gradient)>;

/// For each tensor of `state` that requires a gradient and that the loss depends on: its index and its
/// gradient.
std::vector<std::pair<size_t, Tensor>> gradients_of(const Tensor& loss, TensorList state);

/// The indices, in order, of the tensors whose memory may overlap another's. The batch's follow the state's.
std::vector<size_t> sharing_memory(TensorList state, TensorList batch);

/// Thrown when what a loss function does depends on values, so that no one plan describes it.
class NotTraceable : public Error {
 public:
  using Error::Error;
};

/// Forward, backward and update for batches of one shape, as one graph in one arena.
class TracedStep {
 public:
  /// `state` holds the parameters and buffers that `loss` uses. Those that require gradients get them, and
  /// those that it writes in place, in the batch too, are written by every run. Only the types and strides of
  /// `state` and `batch` are read. With gradients disabled the step is forward alone, and the loss may have
  /// any shape. The batch's sizes may be symbols, and then there is no plan before `resize`.
  /// By the first run the state must be on the back end's device. A batch on the host is copied there.
  TracedStep(const LossFunction& loss, Tensors state, TensorList batch,
             const Backend& backend = cpu_backend());

  /// Plans the least recomputation that brings the arena within `bytes`. If none does, plans the smallest
  /// arena that it found and returns false. A plan serves the present `thread_count()`.
  bool fit(int64_t bytes);
  /// As `fit`, but it keeps a plan that fits, and may recompute a little more than it must.
  bool fit_quickly(int64_t bytes);
  /// Gives the symbols the sizes of this batch, and plans for them.
  void resize(TensorList batch);

  const Graph& graph() const { return graph_; }
  const Plan& plan() const { return plan_; }
  /// The memory of the large constants that the loss function uses.
  int64_t constant_bytes() const { return weights_.bytes() + weights_.loading_bytes(); }

  /// Returns the loss. `arena` has `plan().arena_bytes`, and the batch has the sizes and strides that were
  /// traced.
  Tensor run(TensorList batch, std::byte* arena, const GradientSink& sink);

 private:
  struct Traced;  ///< The graph, before it is planned.
  /// The arguments of the run in progress, for the nodes that pass results out of the graph.
  struct Running {
    TensorList batch;
    const GradientSink* sink;
    /// Waited for before the first hand-over, and then null, so that a batch with a bad label changes
    /// nothing.
    const Backend* unchecked;
  };

  TracedStep(Traced traced, Tensors state, TensorList batch, const Backend& backend);

  /// Adds a *hand-over*, a node that passes a value out of the graph, for each output after the loss.
  /// `owners` gives the index of the tensor that each is for, counting the state and then the batch. The
  /// first `gradients` of them are gradients, and the rest were written in place.
  void add_hand_overs(const std::vector<size_t>& owners, size_t gradients);
  /// Recomputes activations to bring the estimated arena within `budget` bytes. Empty if it cannot.
  std::optional<Plan> plan_within(int64_t budget) const;

  Tensors state_;
  Tensors layouts_;  // The types and strides of the plan's inputs: the state, then the batch.
  Bindings sizes_;
  Graph graph_;
  Weights weights_;
  bool loaded_ = false;
  // Two inputs overlap, so updating one could change what is read from the other.
  bool shares_memory_ = false;
  Stage stage_;  // The whole graph, as the planner takes it.
  Plan plan_;
  std::shared_ptr<Running> running_ = std::make_shared<Running>();
};

}  // namespace ebb::train
