#pragma once

#include <list>

#include "train/traced_step.h"

namespace ebb::train {

/// One block of memory for plans that never run at once.
class Arena {
 public:
  /// Returns at least so many bytes. Their earlier contents may be lost.
  std::byte* reserve(int64_t bytes, const Backend& backend);

 private:
  std::shared_ptr<detail::Storage> storage_;
};

/// A cache of the traced steps of one loss function, for the most recent shapes of batch.
class Stepper {
 public:
  /// Without a `backend`, each step runs where the state is at the time.
  Stepper(LossFunction loss, Tensors state, const Backend* backend = nullptr)
      : loss_(std::move(loss)), state_(std::move(state)), backend_(backend) {}

  /// Returns the step for batches like this one, and whether it had to be traced now. The step also depends
  /// on the state's types, on the devices, on whether gradients are enabled, and on the number of threads.
  std::pair<TracedStep*, bool> find_or_trace(TensorList batch);
  void forget_last() { steps_.pop_front(); }
  void forget_all() { steps_.clear(); }

  /// For batches that seldom have the same shape twice. The first traces one step for all, from a batch whose
  /// sizes are symbols, if the loss allows that. The second returns that step at the sizes of this batch, or
  /// a new trace if it cannot take them. It is valid until the next call.
  void trace_for_any_size(TensorList batch);
  TracedStep& resized_for(TensorList batch);

  /// The same step without a trace or a plan.
  Tensor run_eagerly(TensorList batch, const GradientSink& sink) const;

 private:
  const Backend& backend() const { return backend_ ? *backend_ : backend_of(state_); }

  LossFunction loss_;
  Tensors state_;
  const Backend* backend_;
  std::list<std::pair<std::vector<int64_t>, std::unique_ptr<TracedStep>>> steps_;
  std::unique_ptr<TracedStep> resizable_;
  Dim resizable_rows_;
};

}  // namespace ebb::train
