#include "train/onnx_task.h"

#include "core/check.h"
#include "train/checkpoint.h"
#include "train/files.h"
#include "train/identity.h"

namespace ebb::train {
namespace {

class ArrayTask final : public OnnxTask {
 public:
  /// `earlier` is the metadata of the checkpoint that is resumed, if any.
  ArrayTask(const Settings& settings, Metadata earlier)
      : OnnxTask(settings, settings.model, selection_of(settings, follows_first_rule(earlier))),
        earlier_(std::move(earlier)),
        data_(settings.data, column_names(model_)) {
    Workload workload{.rows = data_.rows(), .reader_bytes = data_.working_bytes()};
    if (!settings.validation.empty()) {
      workload.validation_rows = held_out_.emplace(settings.validation, column_names(model_)).rows();
      workload.reader_bytes = std::max(workload.reader_bytes, held_out_->working_bytes());
    }
    job_.emplace(settings, model_, objective_.emplace(model_, settings, data_.row_types()), workload);
  }

  Metadata open() override {
    check(data_, settings_.data);
    if (held_out_) check(*held_out_, settings_.validation);
    return identity_of(settings_, *job_, model_paths(settings_), data_.checksum(),
                       follows_first_rule(earlier_));
  }

  Metadata expected_identity(const Metadata& identity) const override {
    return is_of_version_1(earlier_) ? first_identity_of(settings_, *job_) : identity;
  }

  std::vector<std::string> inputs() const override { return input_paths(settings_); }

  int64_t terms_in(Split split, IntList rows) const override {
    if (!lacks_labels_) return std::ssize(rows);
    return objective_->count_labels(data_of(split), std::ssize(rows), [&](int64_t i) { return rows[i]; });
  }

  std::string describe_rows(IntList rows) const override {
    constexpr size_t kMostRows = 64;
    return fmt::format("; the batch {} the rows {}", rows.size() > kMostRows ? "starts with" : "holds",
                       Ints(rows.begin(), rows.begin() + std::min(rows.size(), kMostRows)));
  }

  Tensors read(Split split, IntList rows, double weight) const override {
    Tensors batch = new_batch({std::ssize(rows)}, weight);
    for (size_t column = 0; column + 1 < batch.size(); ++column)
      data_of(split).read(column, rows, batch[column]);
    return batch;
  }

 private:
  const Dataset& data_of(Split split) const { return split == Split::kTraining ? data_ : *held_out_; }

  void check(Dataset& data, const std::string& path) {
    data.open(settings_.output);
    try {
      objective_->check_rows(data);
      objective_->check_targets(data);
      if (!objective_->lacks_labels(data)) return;
      lacks_labels_ = true;
      require(&data != &data_ || objective_->count_labels(data, data.rows(), [](int64_t i) { return i; }) > 0,
              "there is nothing to train on: every label is -100, which stands for none");
    } catch (const Error&) {
      rethrow_within(printable(path));
    }
  }

  const Metadata earlier_;
  Dataset data_;
  std::optional<Dataset> held_out_;
  bool lacks_labels_ = false;
};

}  // namespace

NamedTensors OnnxTask::statistics() const {
  NamedTensors tracked;
  for (const onnx::Entry& entry : model_.entries()) {
    if (entry.is_tracked) tracked.emplace_back(entry.name, model_.tensor(entry.name));
  }
  return tracked;
}

DType OnnxTask::stored_dtype(const std::string& name) const {
  const auto entry = std::ranges::find(model_.entries(), name, &onnx::Entry::name);
  return entry == model_.entries().end() ? DType::kFloat32 : entry->type.dtype;
}

const Pacing& OnnxTask::pacing(Split split) const {
  return split == Split::kTraining ? job_->pacing() : job_->validation_pacing();
}

Tensors OnnxTask::new_batch(BatchSize size, double weight) const {
  Tensors batch = objective_->batch_like(size.rows, size.length, size.tokens);
  for (Tensor& x : batch) x = allocate_tensor(type_of(x));
  *batch.back().data<float>() = static_cast<float>(weight);
  return batch;
}

std::unique_ptr<OnnxTask> make_array_task(const Settings& settings) {
  return std::make_unique<ArrayTask>(
      settings, settings.resume ? peek_at_checkpoint(checkpoint_path(settings)) : Metadata());
}

std::vector<std::string> column_names(const nn::OnnxModule& model) {
  std::vector<std::string> names;
  for (const TensorInfo& input : model.inputs()) names.push_back(input.name);
  require(std::find(names.begin(), names.end(), "target") == names.end(),
          "the model has an input named \"target\", which is the name of the labels");
  names.emplace_back("target");
  return names;
}

}  // namespace ebb::train
