#pragma once

#include "train/job.h"
#include "train/tuned_model.h"

namespace ebb::train {

/// What the tasks that train an ONNX file have in common. The settings must outlive it.
class OnnxTask : public Task {
 public:
  Job& job() { return *job_; }

  void require_fit() const override { job_->require_fit(); }
  onnx::PlannedCopy plan_output() override { return model_.plan_output(settings_.output); }
  void load_weights() override { model_.load_weights(job_->backend().device()); }
  Updater& updater() override { return job_->updater(); }
  NamedTensors statistics() const override;
  DType stored_dtype(const std::string& name) const override;
  const Pacing& pacing(Split split) const override;
  Tensor train_on(TensorList batch) override { return job_->train_on(batch); }
  Tensor score(TensorList batch) override { return job_->score(batch); }
  int64_t score_count() const override { return 2; }
  bool has_accuracy() const override { return objective_->has_accuracy(); }

 protected:
  OnnxTask(const Settings& settings, const std::string& path, const onnx::Selection& selection)
      : settings_(settings), model_(path, settings, selection) {}

  /// A batch in which all but the weight is yet to be filled.
  Tensors new_batch(BatchSize size, double weight) const;

  const Settings& settings_;
  TunedModel model_;
  // The derived class's constructor makes these, once it knows its data.
  std::optional<Objective> objective_;
  std::optional<Job> job_;
};

/// Trains on arrays that hold the model's inputs and `target`.
std::unique_ptr<OnnxTask> make_array_task(const Settings& settings);

/// The names of those arrays.
std::vector<std::string> column_names(const nn::OnnxModule& model);

}  // namespace ebb::train
