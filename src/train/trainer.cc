#include "train/trainer.h"

#include <cmath>
#include <filesystem>
#include <future>

#include "core/check.h"
#include "core/threads/parallel.h"
#include "core/visit.h"
#include "distributed/world.h"
#include "ebb/ops/in_place.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/random.h"
#include "ebb/system.h"
#include "ops/device.h"
#include "platform/clock.h"
#include "train/checkpoint.h"
#include "train/files.h"

namespace ebb::train {
namespace {

namespace fs = std::filesystem;

constexpr double kSecondsBetweenCheckpoints = 600;
constexpr double kSecondsBetweenChecks = 1;

// Whether it can be stored in that dtype without becoming infinite.
bool is_finite_as(const Tensor& x, DType stored) {
  const double limit = stored == DType::kFloat16 ? 65520 : HUGE_VAL;
  return visit_real(x.dtype(), [&]<class T>() {
    const T* values = x.data<T>();
    return std::all_of(values, values + x.numel(), [&](T value) { return std::abs(value) < limit; });
  });
}

// The rows that go through the model together. `weight` is their share of a step, or of the validation data.
struct Slice {
  Ints rows;
  double weight = 1;
};

class Trainer {
 public:
  Trainer(const Settings& settings, Task& task, Listener& listener)
      : settings_(settings), task_(task), listener_(listener) {
    saved_.insert(saved_.end(), statistics_.begin(), statistics_.end());
  }

  void run() {
    prepare();
    const Stopwatch clock;
    Stopwatch since_saved, since_checked;
    const int64_t start = step_;
    int64_t examples = 0;
    while (step_ < steps_) {
      if (summed({listener_.should_stop() ? 1.0 : 0.0})[0] > 0) stop();
      const double lr = learning_rate(settings_, step_, steps_);
      examples += std::min(pacing_.step_rows, pacing_.rows - step_ % per_epoch_ * pacing_.step_rows);
      const double loss = take_step(lr);
      const double seconds = clock.seconds();
      listener_.stepped({step_, steps_, (step_ - 1) / per_epoch_ + 1, loss, lr,
                         static_cast<double>(examples) / seconds,
                         seconds * static_cast<double>(steps_ - step_) / static_cast<double>(step_ - start)});
      if (held_out_.rows > 0 && (step_ % per_epoch_ == 0 || step_ == steps_))
        saving_on_failure([&] { validate(); });
      if (since_checked.seconds() > kSecondsBetweenChecks) {
        saving_on_failure([&] { require_unchanged(inputs_); });
        since_checked = {};
      }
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
    task_.require_fit();
    require_checkpoint_is_free(settings_, checkpoint_);
    own_checkpoint_ = FileVersion::of(checkpoint_);
    if (is_leader())
      require_destinations(task_.plan_output(), task_.writes_folder(), checkpoint_, keeps_checkpoint());
    identity_ = task_.open();
    listener_.planned();
    const Metadata expected = task_.expected_identity(identity_);
    release_memory();

    task_.load_weights();
    manual_seed(settings_.seed);
    std::error_code error;
    if (settings_.resume && fs::exists(checkpoint_, error)) {
      saved_step_ = step_ = load_checkpoint(checkpoint_, saved_, task_.updater().optimizer(), expected);
      require(step_ <= steps_, "{} is at step {}, past this run's last, {}", printable(checkpoint_), step_,
              steps_);
    }
    if (settings_.ranks > 1) require_same_job();
    if (settings_.resume) listener_.resumed(step_);
  }

  bool is_leader() const { return settings_.rank == 0; }

  void require_same_job() const {
    std::string lines = fmt::format("step {} of {}\nrate {} ({}, after {})\n", step_, steps_, settings_.lr,
                                    settings_.schedule, settings_.warmup);
    for (const auto& [key, value] : identity_) lines += fmt::format("{} {}\n", key, value);
    distributed::require_same_on_all_ranks("jobs", lines);
  }

  std::vector<double> summed(const std::vector<double>& mine) const {
    const Tensor sums = Tensor::of(mine);
    if (settings_.ranks > 1) distributed::all_reduce(sums);
    return sums.to_vector<double>();
  }

  // The rows at `count` positions from `first`, in an epoch's order.
  Ints rows_at(Split split, int64_t epoch, int64_t first, int64_t count) const {
    const uint64_t key = settings_.seed * 0x9E3779B97F4A7C15 + static_cast<uint64_t>(epoch);
    Ints rows;
    for (int64_t i = 0; i < count; ++i) rows.push_back(task_.row_at(split, first + i, key));
    return rows;
  }

  double share_of(int64_t terms, Split split, IntList rows) const {
    return static_cast<double>(task_.terms_in(split, rows)) /
           static_cast<double>(std::max<int64_t>(terms, 1));
  }

  // This rank's part of a step.
  std::vector<Slice> slices_of(int64_t step) const {
    const int64_t epoch = step / per_epoch_, first = step % per_epoch_ * pacing_.step_rows;
    const int64_t count = std::min(pacing_.step_rows, pacing_.rows - first);
    std::vector<Slice> slices;
    const int64_t end = std::min(count, (settings_.rank + 1) * pacing_.rank_rows);
    for (int64_t done = settings_.rank * pacing_.rank_rows; done < end; done += pacing_.batch_rows) {
      const Ints rows =
          rows_at(Split::kTraining, epoch, first + done, std::min(pacing_.batch_rows, end - done));
      for (Ints& part : task_.cut(Split::kTraining, rows)) slices.push_back({std::move(part)});
    }
    if (slices.empty() || std::ssize(slices[0].rows) == count) return slices;
    const int64_t terms = task_.terms_in(Split::kTraining, rows_at(Split::kTraining, epoch, first, count));
    for (Slice& slice : slices) slice.weight = share_of(terms, Split::kTraining, slice.rows);
    return slices;
  }

  Tensors read(Split split, const Slice& slice) const {
    const ThreadLimit alone(1);
    return task_.read(split, slice.rows, slice.weight);
  }

  double take_step(double lr) {
    // Only the leader's generator is saved, so with several ranks each step has a seed of its own.
    if (settings_.ranks > 1)
      manual_seed(settings_.seed * 0x9E3779B97F4A7C15 + step_ * settings_.ranks + settings_.rank);
    std::vector<Slice> slices;
    size_t count = 0;
    saving_on_failure([&] {
      slices = slices_of(step_);
      count = slices.size();
      if (const std::vector<Slice> later = slices_of(step_ + 1); !later.empty()) slices.push_back(later[0]);
    });
    // Even a batch that fails before any weight is updated changes these, so they are saved for a checkpoint
    // of the previous step.
    const Tensors before = moved_by_a_batch();
    task_.updater().begin_step(lr, count);
    double loss = 0;
    for (size_t i = 0; i < count; ++i) {
      Tensors batch;
      try {
        batch = next_.valid() ? next_.get() : read(Split::kTraining, slices[i]);
        if (i + 1 < slices.size())
          next_ = std::async(std::launch::async,
                             [this, slice = slices[i + 1]] { return read(Split::kTraining, slice); });
        if (i + 1 == count) task_.updater().begin_last_batch();
        loss += task_.train_on(batch).item<double>();
      } catch (const Error& error) {
        const std::string reason = error.what() + (batch.empty() ? "" : task_.describe_rows(slices[i].rows));
        if (task_.updater().has_updated()) fail("{}. {}", reason, what_is_kept());
        restore(before);
        give_up(reason);
      }
    }
    task_.updater().end_step();
    loss = summed({loss})[0];
    if (!std::isfinite(loss)) refuse(fmt::format("the loss is {} at step {}", loss, step_ + 1));
    ++step_;
    return loss;
  }

  // Copies of the running statistics, and then the state of the random generator.
  Tensors moved_by_a_batch() const {
    Tensors copies;
    for (const auto& [name, statistic] : statistics_) copies.push_back(clone(statistic));
    copies.push_back(get_rng_state());
    return copies;
  }

  void restore(const Tensors& copies) {
    for (size_t i = 0; i < statistics_.size(); ++i) copy_(statistics_[i].second, copies[i]);
    set_rng_state(copies.back());
  }

  void validate() {
    if (next_.valid()) next_.wait();
    // Each rank's statistics follow its own batches, and the leader's are the ones that are written.
    for (const auto& [name, statistic] : statistics_) {
      if (settings_.ranks > 1) distributed::broadcast(statistic, 0);
    }
    const auto batch_at = [&](int64_t index) {
      const int64_t first = index * held_out_.step_rows;
      return rows_at(Split::kValidation, 0, first, std::min(held_out_.step_rows, held_out_.rows - first));
    };
    const int64_t batches = held_out_.steps_per_epoch();
    int64_t terms = 0;
    for (int64_t index = 0; index < batches; ++index)
      terms += task_.terms_in(Split::kValidation, batch_at(index));
    std::vector<double> totals(task_.score_count());
    for (int64_t index = settings_.rank; index < batches; index += settings_.ranks) {
      for (const Ints& rows : task_.cut(Split::kValidation, batch_at(index))) {
        const Tensors batch = read(Split::kValidation, {rows, share_of(terms, Split::kValidation, rows)});
        const std::vector<double> scores = task_.score(batch).to_vector<double>();
        std::transform(totals.begin(), totals.end(), scores.begin(), totals.begin(), std::plus());
      }
    }
    totals = summed(totals);
    listener_.validated(
        {step_, totals[0], task_.has_accuracy() ? std::optional(totals[1]) : std::nullopt, totals});
  }

  std::string what_is_kept() const {
    return saved_step_ ? fmt::format("{} still holds step {}.", printable(checkpoint_), *saved_step_)
                       : "Nothing was written.";
  }

  [[noreturn]] void refuse(const std::string& reason) const {
    fail("{}; check the data, or try a lower --lr or --clip. {}", reason, what_is_kept());
  }

  void require_finite_weights() const {
    for (const auto& [name, x] : saved_) {
      if (const DType stored = task_.stored_dtype(name); !is_finite_as(readable_on_host(x), stored))
        refuse(fmt::format("{} is not finite as {} after step {}", quote(name), stored, step_));
    }
  }

  // False if another job has saved there since this one began.
  bool owns_checkpoint() const {
    const std::optional<FileVersion> now = FileVersion::of(checkpoint_);
    return !now || (own_checkpoint_ && now->is_same_file(*own_checkpoint_) &&
                    now->modified == own_checkpoint_->modified);
  }

  void save_to(const std::string& path) {
    require(path != checkpoint_ || owns_checkpoint(), "another job has written {}", printable(path));
    save_checkpoint(path, saved_, task_.updater().optimizer(), step_, identity_);
    if (path == checkpoint_) own_checkpoint_ = FileVersion::of(path);
  }

  void save() {
    if (saved_step_ == step_ || !is_leader()) return;
    require_finite_weights();
    saving_on_failure([&] { save_to(checkpoint_); });
    saved_step_ = step_;
  }

  // After a failure or an interrupt: saves a checkpoint wherever it can, and returns a sentence that says
  // where.
  std::string rescue() {
    if (!is_leader()) return {};
    require_finite_weights();
    for (const std::string& path : places_for_checkpoint(checkpoint_)) {
      std::error_code error;
      try {
        const bool is_there =
            path == checkpoint_ && saved_step_ == step_ && fs::exists(path, error) && owns_checkpoint();
        if (!is_there) save_to(path);
      } catch (const Error&) {
        continue;
      }
      return fmt::format(". Step {} is saved in {}. Add --resume{} to continue.", step_, printable(path),
                         path == checkpoint_ ? "" : ", and that file as --checkpoint,");
    }
    return fmt::format(". No checkpoint could be saved. {}", what_is_kept());
  }

  // Fails, after saving a checkpoint. No update may be half done.
  [[noreturn]] void give_up(const std::string& reason) { fail("{}{}", reason, step_ > 0 ? rescue() : ""); }

  void saving_on_failure(FunctionRef<void()> work) {
    try {
      work();
    } catch (const Error& error) {
      give_up(error.what());
    }
  }

  [[noreturn]] void stop() {
    const std::string outcome = rescue();
    summed({0});  // Wait until the leader has saved, since the launcher kills all ranks when one exits.
    fail("interrupted after step {} of {}{}", step_, steps_, outcome);
  }

  bool keeps_checkpoint() const { return !settings_.checkpoint.empty() || settings_.checkpoint_every > 0; }

  void finish() {
    if (!is_leader()) return;
    require_finite_weights();
    if (keeps_checkpoint()) save();
    saving_on_failure([&] {
      require_unchanged(inputs_);
      task_.plan_output().write();
    });
    std::error_code error;
    if ((saved_step_ || settings_.overwrite) && !keeps_checkpoint() && owns_checkpoint())
      fs::remove(checkpoint_, error);
  }

  const Settings& settings_;
  Task& task_;
  Listener& listener_;
  const std::string checkpoint_ = checkpoint_path(settings_);
  const std::vector<std::string> inputs_ = task_.inputs();
  const Pacing& pacing_ = task_.pacing(Split::kTraining);
  const Pacing& held_out_ = task_.pacing(Split::kValidation);
  const int64_t per_epoch_ = pacing_.steps_per_epoch();
  const int64_t steps_ = settings_.steps.value_or((Dim(settings_.epochs) * per_epoch_).value());
  const NamedTensors statistics_ = task_.statistics();
  // What training changes: the trained parameters, and the running statistics.
  NamedTensors saved_ = task_.updater().trained();
  int64_t step_ = 0;
  std::optional<int64_t> saved_step_;
  std::optional<FileVersion> own_checkpoint_;  // As this job found it, or last wrote it.
  Metadata identity_;
  std::future<Tensors> next_;  // Last, so that it is awaited before what it reads is destroyed.
};

}  // namespace

void fine_tune(const Settings& settings, Task& task, Listener& listener) {
  Trainer(settings, task, listener).run();
}

}  // namespace ebb::train
