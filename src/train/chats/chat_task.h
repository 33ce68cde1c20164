#pragma once

#include "ebb/cost.h"
#include "platform/held_input.h"
#include "train/chats/example_file.h"
#include "train/task.h"

namespace ebb::train {

/// What is known of a job's chats once they are tokenised.
struct Chats {
  /// Without these the job can be planned, but not run.
  std::optional<ExamplePaths> training, held_out;
  int64_t longest = 0;           ///< The tokens in the longest example.
  int64_t tokenizing_bytes = 0;  ///< The memory that the process needed before this job began.
  std::string base_name;         ///< The model, as the user named it.
  std::string adapter;           ///< A folder to start from, if any.
};

/// Trains a LoRA adapter for a language model, and writes it as PEFT's folder.
class ChatTask final : public Task {
 public:
  ChatTask(const Settings& settings, Chats chats);

  const Budget& budget() const { return budget_; }
  const language::LoraModel& model() const { return model_; }
  /// The most tokens that go through the model together.
  int64_t pass_rows() const { return model_.takes_single_tokens() ? 1 : pass_rows_; }
  /// The cost of so many, if all are labels, and how many of its flops are recomputation.
  std::pair<CostReport, int64_t> cost();

  void require_fit() const override;
  onnx::PlannedCopy plan_output() override;
  Metadata open() override;
  void load_weights() override;

  bool writes_folder() const override { return true; }
  std::vector<std::string> inputs() const override { return {}; }  // All are read before the first step.
  Updater& updater() override { return updater_; }

  const Pacing& pacing(Split split) const override {
    return split == Split::kTraining ? pacing_ : held_out_pacing_;
  }
  std::vector<Ints> cut(Split split, const Ints& rows) const override;
  int64_t terms_in(Split split, IntList rows) const override;

  Tensors read(Split split, IntList rows, double weight) const override;
  Tensor train_on(TensorList batch) override;
  Tensor score(TensorList batch) override { return model_.passes().score(batch); }

 private:
  const ExampleFile& examples(Split split) const {
    return split == Split::kTraining ? training_.value() : held_out_.value();
  }
  void plan_budget();

  const Settings& settings_;
  const Chats chats_;
  const std::vector<HeldInput> held_;
  const std::optional<ExampleFile> training_, held_out_;
  const Pacing pacing_, held_out_pacing_;
  language::LoraModel model_;
  const int64_t pass_rows_;
  Updater updater_;
  Budget budget_;
};

}  // namespace ebb::train
