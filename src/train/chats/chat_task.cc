#include "train/chats/chat_task.h"

#include "core/check.h"
#include "core/threads/parallel.h"
#include "core/units.h"
#include "ebb/system.h"
#include "language/model_folder.h"
#include "runtime/plan/footprint.h"
#include "train/checkpoint.h"
#include "train/identity.h"

namespace ebb::train {
namespace {

// A batch goes through the model in passes of so many tokens, or of one example if that is longer. More would
// only enlarge the arena. The cut changes the order of sums, so it must not depend on the memory limit.
constexpr int64_t kPassRows = 512;
// Without a limit, activations are recomputed rather than take more than this.
constexpr int64_t kUsualArena = int64_t{1} << 30;
// The memory for each node of a pass, in the graphs that it was made from and in the plans that are tried.
constexpr int64_t kPlannedNodeBytes = 4 << 10;

/// The most rows that several examples may have in one pass.
int64_t shared_rows(const language::LoraModel& model) { return model.packs() ? kPassRows : 0; }

std::vector<std::string> adapter_files(const std::string& folder) {
  return {folder + "/" + language::kAdapterSettings, folder + "/" + language::kAdapterTensors};
}

std::vector<HeldInput> hold_adapter(const std::string& folder) {
  if (folder.empty()) return {};
  const std::vector<std::string> files = adapter_files(folder);
  return {files.begin(), files.end()};
}

std::optional<ExampleFile> open_examples(const std::optional<ExamplePaths>& paths) {
  return paths ? std::optional<ExampleFile>(*paths) : std::nullopt;
}

Tensors without_names(const NamedTensors& named) {
  Tensors tensors;
  for (const auto& [name, x] : named) tensors.push_back(x);
  return tensors;
}

/// A file itself, or a folder's settings and weights.
std::vector<std::string> model_files(const std::string& path) {
  if (FileVersion::of(path)) return {path};
  std::vector<std::string> files;
  for (const std::string& folder : {path + "/", path + "/onnx/"}) {
    for (const std::string& name : language::files_in(folder)) {
      const bool is_weights = name.ends_with(".safetensors") || name.find(".onnx") != std::string::npos;
      const bool counts = is_weights ? name != language::kAdapterTensors : name == "config.json";
      if (counts && FileVersion::of(folder + name)) files.push_back(folder + name);
    }
  }
  return files;
}

}  // namespace

ChatTask::ChatTask(const Settings& settings, Chats chats)
    : settings_(settings),
      chats_(std::move(chats)),
      held_(hold_adapter(chats_.adapter)),
      training_(open_examples(chats_.training)),
      held_out_(open_examples(chats_.held_out)),
      pacing_(Pacing::of(settings,
                         training_ ? training_->count()
                                   : (Dim(settings.batch) * settings.accumulate * settings.ranks).value())),
      held_out_pacing_(pacing_.for_validation(held_out_ ? held_out_->count() : 0)),
      model_(settings.model, {settings.lora, settings.lora_alpha, chats_.adapter, settings.seed}),
      pass_rows_(std::max(
          chats_.longest - 1,
          std::min(shared_rows(model_), std::min(settings.batch, kPassRows) * (chats_.longest - 1)))),
      updater_(settings, model_.parameters(), without_names(model_.parameters()), /*sums=*/true) {
  updater_.always_keep_gradients();  // A pass may read a parameter after it has given its gradient.
  plan_budget();
}

void ChatTask::plan_budget() {
  const language::Passes& passes = model_.passes();
  int64_t adapter = 0;
  for (const auto& [name, x] : model_.parameters()) adapter += x.nbytes();
  // One batch is read while another is used.
  budget_ = {.weights = passes.weights().bytes() + on_heap(adapter),
             .optimizer = on_heap(updater_.state_bytes()),
             .gradients = on_heap(updater_.gradient_bytes()),
             .data = on_heap(2 * model_.batch_bytes(pass_rows_)),
             .program = process_bytes(passes.graph(), thread_count() + 1) + mpi_bytes(settings_) +
                        kPlannedNodeBytes * std::ssize(passes.graph().nodes)};
  const int64_t room = settings_.memory > 0 ? settings_.memory - budget_.total() : kUsualArena;
  const int64_t ample = passes.ample_bytes(pass_rows_);
  budget_.activations =
      ample <= room ? ample : std::max(room, std::min(ample, passes.least_bytes(pass_rows_)));
  // What loading needs is freed before the arena and the optimiser's state are taken.
  const int64_t later = budget_.activations + budget_.optimizer + budget_.gradients;
  budget_.weights += std::max<int64_t>(passes.weights().loading_bytes() - later, 0);
  budget_.program += std::max<int64_t>(chats_.tokenizing_bytes - budget_.total(), 0);
}

void ChatTask::require_fit() const {
  if (settings_.memory == 0 || budget_.total() <= settings_.memory) return;
  const std::string needs =
      chats_.tokenizing_bytes > settings_.memory
          ? fmt::format("tokenising needs at least {} MiB", mebibytes(chats_.tokenizing_bytes))
          : fmt::format("training needs at least {}", to_string(budget_));
  fail("{}; --memory is {}.\n       --memory {}MiB would fit.", needs,
       format_bytes(static_cast<double>(settings_.memory)), mebibytes(budget_.total()));
}

void ChatTask::load_weights() {
  const auto most = [&] {
    return settings_.memory > 0 ? budget_.activations + settings_.memory - budget_.total() : 0;
  };
  while (!model_.load(budget_.activations, most())) {
    release_memory();
    plan_budget();
    require_fit();
  }
}

std::pair<CostReport, int64_t> ChatTask::cost() {
  const Plan plan = model_.passes().outline(budget_.activations, pass_rows_);
  return cost_of_plan(plan, budget_);
}

onnx::PlannedCopy ChatTask::plan_output() {
  for (const std::string& file : adapter_files(settings_.output)) require_not_an_input(file);
  return {{settings_.output}, updater_.gradient_bytes(), [this] {
            model_.write(settings_.output, chats_.base_name);
          }};
}

Metadata ChatTask::open() {
  Metadata identity = identity_of_steps(settings_, pacing_);
  identity.insert(
      {{"model", hexadecimal(checksum_of_files(model_files(settings_.model)))},
       {"set of data", hexadecimal(examples(Split::kTraining).checksum())},
       {"adapter", held_.empty() ? fmt::format("rank {}, alpha {}", settings_.lora, lora_alpha(settings_))
                                 : "from " + hexadecimal(checksum_of_files(adapter_files(chats_.adapter)))}});
  return identity;
}

std::vector<Ints> ChatTask::cut(Split split, const Ints& rows) const {
  std::vector<Ints> passes;
  int64_t room = 0;
  for (const int64_t row : rows) {
    const int64_t tokens = examples(split).entry(row).length - 1;
    if (tokens > room) {
      passes.emplace_back();
      room = shared_rows(model_);
    }
    passes.back().push_back(row);
    room -= tokens;
  }
  return passes;
}

int64_t ChatTask::terms_in(Split split, IntList rows) const {
  int64_t labels = 0;
  for (const int64_t row : rows) labels += examples(split).entry(row).labels;
  return labels;
}

Tensors ChatTask::read(Split split, IntList rows, double weight) const {
  std::vector<language::Example> found;
  for (const int64_t row : rows) found.push_back(examples(split).read(row));
  return model_.batch_of(found, weight);
}

Tensor ChatTask::train_on(TensorList batch) {
  return model_.passes().train_on(
      batch, [&](size_t index, const Tensor& gradient) { updater_.receive(index, gradient); });
}

}  // namespace ebb::train
