#include "train/trainer.h"

#include <cmath>
#include <filesystem>
#include <future>

#include "core/atomic_file.h"
#include "core/check.h"
#include "core/parallel.h"
#include "core/shuffle.h"
#include "core/visit.h"
#include "distributed/world.h"
#include "ebb/ops/random.h"
#include "ebb/system.h"
#include "formats/onnx/patch.h"
#include "runtime/stopwatch.h"

namespace ebb::train {
namespace {

namespace fs = std::filesystem;

constexpr double kSecondsBetweenCheckpoints = 600;

fs::path resolved(const std::string& path) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? fs::path(path) : real;
}

void require_writable(const std::string& path) {
  std::error_code error;
  if (!fs::is_fifo(path, error)) const AtomicFile trial(path);
}

bool is_finite(const Tensor& x) {
  return visit_dtype(x.dtype(), [&]<class T>() {
    const T* values = x.data<T>();
    return std::all_of(values, values + x.numel(),
                       [](T value) { return std::isfinite(static_cast<double>(value)); });
  });
}

uint32_t checksum_of_file(const std::string& path) {
  const InputFile file(path);
  std::vector<std::byte> piece;
  uint32_t sum = 0;
  for (int64_t offset = 0; offset < file.size(); offset += std::ssize(piece)) {
    piece.resize(std::min<int64_t>(1 << 18, file.size() - offset));
    file.read(offset, piece);
    sum = checksum(sum, piece);
  }
  return sum;
}

// Some rows of an epoch's order, and their share of a step or of the validation data.
struct Slice {
  int64_t epoch;
  int64_t first;
  int64_t count;
  double weight = 1;
};

class Trainer {
 public:
  Trainer(const Settings& settings, Listener& listener)
      : settings_(settings),
        listener_(listener),
        checkpoint_(checkpoint_path(settings)),
        model_(settings.model, settings.freeze),
        data_(settings.data, column_names(model_)),
        held_out_(settings.validation.empty()
                      ? std::nullopt
                      : std::optional(Dataset(settings.validation, column_names(model_)))),
        objective_(model_, settings.loss, row_types(data_, model_.inputs().size() + 1)),
        job_(settings, model_, objective_, data_.rows(), held_out_ ? held_out_->rows() : 0,
             std::max(data_.working_bytes(), held_out_ ? held_out_->working_bytes() : 0)),
        per_epoch_(job_.pacing().steps_per_epoch()),
        steps_(settings.steps.value_or((Dim(settings.epochs) * per_epoch_).value())) {}

  void run() {
    prepare();
    const Stopwatch clock;
    Stopwatch since_saved;
    const int64_t start = step_;
    int64_t examples = 0;
    while (step_ < steps_) {
      if (summed({listener_.should_stop() ? 1.0 : 0.0})[0] > 0) stop();
      const double lr = learning_rate(settings_, step_, steps_);
      const Pacing& pacing = job_.pacing();
      examples += std::min(pacing.step_rows, pacing.rows - step_ % per_epoch_ * pacing.step_rows);
      const double loss = take_step(lr);
      const double seconds = clock.seconds();
      listener_.stepped({step_, steps_, (step_ - 1) / per_epoch_ + 1, loss, lr,
                         static_cast<double>(examples) / seconds,
                         seconds * static_cast<double>(steps_ - step_) / static_cast<double>(step_ - start)});
      if (held_out_ && (step_ % per_epoch_ == 0 || step_ == steps_)) validate();
      const int64_t every = settings_.checkpoint_every;
      if (every > 0 ? step_ % every == 0 : since_saved.seconds() > kSecondsBetweenCheckpoints) {
        save();
        since_saved = {};
      }
    }
    finish();
  }

 private:
  void prepare() {
    job_.require_fit();
    require(resolved(checkpoint_) != resolved(settings_.output),
            "the checkpoint and the output must be different files");
    if (is_leader()) require_writable(settings_.output);
    if (is_leader() && keeps_checkpoint()) require_writable(checkpoint_);
    open(data_, settings_.data);
    if (held_out_) open(*held_out_, settings_.validation);
    listener_.planned(job_);
    release_memory();

    model_.load_weights();
    identity_ = identity();
    manual_seed(settings_.seed);
    std::error_code error;
    if (settings_.resume && fs::exists(checkpoint_, error)) {
      saved_step_ = step_ = load_checkpoint(checkpoint_, job_.optimizer().learners(), identity_);
      require(step_ <= steps_, "{} is at step {}, past this run's last, {}", printable(checkpoint_), step_,
              steps_);
    }
    if (settings_.ranks > 1) require_same_job();
    if (settings_.resume) listener_.resumed(step_);
  }

  bool is_leader() const { return settings_.rank == 0; }

  void require_same_job() const {
    std::string lines = fmt::format("step {} of {}\nrate {} ({}, after {})\nloss {}\n", step_, steps_,
                                    settings_.lr, settings_.schedule, settings_.warmup, settings_.loss);
    for (const auto& [key, value] : identity_) lines += fmt::format("{} {}\n", key, value);
    distributed::require_same_on_all_ranks("jobs", lines);
  }

  std::vector<double> summed(const std::vector<double>& mine) const {
    const Tensor sums = Tensor::of(mine);
    if (settings_.ranks > 1) distributed::all_reduce(sums);
    return sums.to_vector<double>();
  }

  void open(Dataset& data, const std::string& path) {
    // Beside the output rather than in /tmp, which is often memory.
    data.open(fs::absolute(settings_.output).parent_path());
    try {
      objective_.check_rows(data);
      objective_.check_targets(data);
      lacks_labels_ |= objective_.lacks_labels(data);
    } catch (const Error&) {
      rethrow_within(printable(path));
    }
  }

  // What must be the same for a checkpoint's position and state to mean anything.
  Metadata identity() {
    uint32_t model = checksum_of_file(settings_.model);
    for (const Tensor& x : model_.parameters()) model = checksum(model, bytes_in(x));
    uint32_t names = 0;
    for (const Learner& learner : job_.optimizer().learners())
      names = checksum(names, std::as_bytes(std::span(learner.name)));
    return {{"model", fmt::format("{:08x}", model)},
            {"choice of frozen parameters", fmt::format("{:08x}", names)},
            {"optimizer", settings_.optimizer},
            {"seed", std::to_string(settings_.seed)},
            {"number of examples", std::to_string(data_.rows())},
            {"number of examples in a step", std::to_string(job_.pacing().step_rows)}};
  }

  int64_t row_at(const Dataset& data, const Slice& slice, int64_t i) const {
    const uint64_t key = settings_.seed * 0x9E3779B97F4A7C15 + static_cast<uint64_t>(slice.epoch);
    return &data == &data_ ? shuffled(slice.first + i, data.rows(), key) : slice.first + i;
  }

  // What a slice's mean is over. Weighed by that, the slices add up to the mean of the whole, however it is
  // cut.
  double terms_in(const Dataset& data, const Slice& slice) const {
    const auto row = [&](int64_t i) { return row_at(data, slice, i); };
    return static_cast<double>(lacks_labels_ ? objective_.count_labels(data, slice.count, row) : slice.count);
  }

  // This rank's part of the step that starts at `first`.
  std::vector<Slice> cut(const Dataset& data, const Pacing& pacing, int64_t epoch, int64_t first) const {
    const int64_t rows = std::min(pacing.step_rows, pacing.rows - first);
    std::vector<Slice> slices;
    const int64_t end = std::min(rows, (settings_.rank + 1) * pacing.rank_rows);
    for (int64_t done = settings_.rank * pacing.rank_rows; done < end; done += pacing.batch_rows) {
      slices.push_back({epoch, first + done, std::min(pacing.batch_rows, end - done)});
    }
    if (rows <= std::min(pacing.batch_rows, pacing.rank_rows)) return slices;
    const double all = std::max(terms_in(data, {epoch, first, rows}), 1.0);
    for (Slice& slice : slices) slice.weight = terms_in(data, slice) / all;
    return slices;
  }

  std::vector<Slice> slices_of(int64_t step) const {
    return cut(data_, job_.pacing(), step / per_epoch_, step % per_epoch_ * job_.pacing().step_rows);
  }

  Tensors read(const Dataset& data, const Slice& slice) const {
    const ThreadLimit alone(1);
    Ints rows;
    for (int64_t i = 0; i < slice.count; ++i) rows.push_back(row_at(data, slice, i));
    Tensors batch = objective_.batch_like(slice.count);
    for (Tensor& x : batch) x = allocate_tensor(type_of(x));
    for (size_t column = 0; column + 1 < batch.size(); ++column) data.read(column, rows, batch[column]);
    *batch.back().data<float>() = static_cast<float>(slice.weight);
    return batch;
  }

  double take_step(double lr) {
    // Only the leader's generator is saved, so with several ranks each step has a seed of its own.
    if (settings_.ranks > 1)
      manual_seed(settings_.seed * 0x9E3779B97F4A7C15 + step_ * settings_.ranks + settings_.rank);
    std::vector<Slice> slices = slices_of(step_);
    const size_t count = slices.size();
    if (const std::vector<Slice> later = slices_of(step_ + 1); !later.empty()) slices.push_back(later[0]);
    job_.optimizer().begin_step(lr);
    double loss = 0;
    for (size_t i = 0; i < count; ++i) {
      const Tensors batch = next_.valid() ? next_.get() : read(data_, slices[i]);
      if (i + 1 < slices.size())
        next_ = std::async(std::launch::async, [this, slice = slices[i + 1]] { return read(data_, slice); });
      if (i + 1 == count) job_.optimizer().begin_last_batch();
      loss += job_.train_on(batch).item<double>();
    }
    job_.optimizer().end_step();
    loss = summed({loss})[0];
    if (!std::isfinite(loss)) refuse(fmt::format("the loss is {} at step {}", loss, step_ + 1));
    ++step_;
    return loss;
  }

  void validate() {
    if (next_.valid()) next_.wait();
    std::vector<double> totals(2);
    for (const Slice& slice : cut(*held_out_, job_.validation_pacing(), 0, 0)) {
      const std::vector<double> scores = job_.score(read(*held_out_, slice)).to_vector<double>();
      std::transform(scores.begin(), scores.end(), totals.begin(), totals.begin(), std::plus());
    }
    totals = summed(totals);
    listener_.validated(
        {step_, totals[0], objective_.has_accuracy() ? std::optional(totals[1]) : std::nullopt});
  }

  [[noreturn]] void refuse(const std::string& reason) const {
    fail("{}; check the data, or try a lower --lr or --clip. {}", reason,
         saved_step_ ? fmt::format("{} still holds step {}.", printable(checkpoint_), *saved_step_)
                     : "Nothing was written.");
  }

  void require_finite_weights() {
    for (const Learner& learner : job_.optimizer().learners()) {
      if (!is_finite(learner.value))
        refuse(fmt::format("{} is not finite after step {}", quote(learner.name), step_));
    }
  }

  void save() {
    if (saved_step_ == step_ || !is_leader()) return;
    require_finite_weights();
    const std::span<Learner> learners = job_.optimizer().learners();
    save_checkpoint(checkpoint_, {learners.data(), learners.size()}, step_, identity_);
    saved_step_ = step_;
  }

  [[noreturn]] void stop() {
    save();
    summed({0});  // A rank that exits takes the others with it.
    fail("interrupted after step {} of {}, and saved to {}. Add --resume to continue.", step_, steps_,
         printable(checkpoint_));
  }

  bool keeps_checkpoint() const { return !settings_.checkpoint.empty() || settings_.checkpoint_every > 0; }

  void finish() {
    if (!is_leader()) return;
    require_finite_weights();
    if (keeps_checkpoint()) save();
    NamedTensors trained;
    for (const Learner& learner : job_.optimizer().learners())
      trained.emplace_back(learner.name, learner.value);
    write_with_initializers(settings_.model, trained, settings_.output);
    std::error_code error;
    if (saved_step_ && !keeps_checkpoint()) fs::remove(checkpoint_, error);
  }

  const Settings& settings_;
  Listener& listener_;
  const std::string checkpoint_;
  nn::OnnxModule model_;
  Dataset data_;
  std::optional<Dataset> held_out_;
  const Objective objective_;
  Job job_;
  const int64_t per_epoch_;
  const int64_t steps_;
  bool lacks_labels_ = false;
  int64_t step_ = 0;
  std::optional<int64_t> saved_step_;
  Metadata identity_;
  std::future<Tensors> next_;  // Last, so that it is awaited before what it reads is destroyed.
};

}  // namespace

std::vector<std::string> column_names(const nn::OnnxModule& model) {
  std::vector<std::string> names;
  for (const TensorInfo& input : model.inputs()) names.push_back(input.name);
  require(std::find(names.begin(), names.end(), "target") == names.end(),
          "the model has an input named \"target\", which is the name of the labels");
  names.emplace_back("target");
  return names;
}

std::vector<Type> row_types(const Dataset& data, size_t columns) {
  std::vector<Type> types;
  for (size_t column = 0; column < columns; ++column) types.push_back(data.row_type(column));
  return types;
}

std::string checkpoint_path(const Settings& settings) {
  return settings.checkpoint.empty() ? settings.output + ".checkpoint" : settings.checkpoint;
}

void fine_tune(const Settings& settings, Listener& listener) { Trainer(settings, listener).run(); }

}  // namespace ebb::train
