#pragma once

#include "ebb/cost.h"
#include "train/objective.h"
#include "train/stepper.h"
#include "train/task.h"

namespace ebb::train {

/// The size of a batch. `length` and `tokens` are zero unless its rows are sequences.
struct BatchSize {
  int64_t rows;
  int64_t length = 0;
  int64_t tokens = 0;  ///< Those that are computed.
};

/// What a plan must know of the data.
struct Workload {
  int64_t rows;
  int64_t validation_rows = 0;
  int64_t reader_bytes = 0;
  /// No more rows than this go through the model at once.
  std::optional<int64_t> most_rows = {};
  /// If the rows differ in length, the batches of each split that take the most memory. Otherwise empty.
  std::vector<BatchSize> largest = {};
  std::vector<BatchSize> largest_held_out = {};
  bool is_cut = false;  ///< Whether `Task::cut` divides any batch.
  /// The peak memory of whatever prepared the data, earlier in the same process.
  int64_t preparation_bytes = 0;
};

/// What a plan of training costs, and how many of its flops are recomputation.
std::pair<CostReport, int64_t> cost_of_plan(const Plan& plan, const Budget& budget);

/// Everything about a fine-tuning run that can be worked out without reading weights or data.
class Job {
 public:
  Job(const Settings& settings, const nn::OnnxModule& model, const Objective& objective, Workload workload);

  /// Whether it meets the settings' memory limit. If not, `budget` is the least that it could take.
  bool fits() const { return settings_.memory == 0 || budget_.total() <= settings_.memory; }
  /// Throws unless it fits, and says what would.
  void require_fit() const;

  const Settings& settings() const { return settings_; }
  const Backend& backend() const { return backend_; }
  const onnx::Inventory& inventory() const { return model_.inventory(); }
  const std::vector<onnx::Entry>& entries() const { return model_.entries(); }
  const Objective& objective() const { return objective_; }
  const Budget& budget() const { return budget_; }
  const Pacing& pacing() const { return pacing_; }
  const Pacing& validation_pacing() const { return validation_pacing_; }
  Updater& updater() { return updater_; }
  const NamedTensors& trained() const { return updater_.trained(); }
  /// Why the step could not be planned, or empty if it was. Without a plan the job runs eagerly, and the
  /// memory of its activations is unknown.
  const std::string& obstacle() const { return obstacle_; }

  /// The rows of the largest batch.
  int64_t largest_rows() const;
  /// The cost of one step on that batch, and how many of its flops are recomputation. It needs a plan.
  std::pair<CostReport, int64_t> cost();

  /// Hands the batch's gradients to the optimiser, and returns its loss.
  Tensor train_on(TensorList batch);
  Tensor score(TensorList batch);

 private:
  bool has_sequences() const { return !workload_.largest.empty(); }
  Tensors batch_like(BatchSize size) const {
    return objective_.batch_like(size.rows, size.length, size.tokens);
  }
  void plan();
  void plan_rows();
  void plan_sequences();
  void count(const TracedStep& step);
  TracedStep& step_for(Stepper& stepper, TensorList batch) const;
  Tensor run(Stepper& stepper, TensorList batch);
  std::string alternatives() const;

  const Settings settings_;
  const Backend& backend_;
  const nn::OnnxModule& model_;
  const Objective& objective_;
  const Workload workload_;
  Pacing pacing_;
  Pacing validation_pacing_;
  Updater updater_;
  Stepper training_;
  Stepper scoring_;
  Arena arena_;
  Budget budget_;
  std::string obstacle_;
};

}  // namespace ebb::train
