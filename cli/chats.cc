#include "chats.h"

#include "core/check.h"
#include "train/chats/chat_task.h"

namespace ebb::cli {
namespace {

std::optional<train::ExamplePaths> example_paths(const Json& prepared, const char* key) {
  const Json paths = prepared.value(key, Json());
  return paths.is_null() ? std::nullopt : std::optional<train::ExamplePaths>({paths.at(0), paths.at(1)});
}

std::unique_ptr<train::ChatTask> make_chat_task(const Json& prepared, train::Settings& settings) {
  for (const std::string note : prepared.value("notes", Json::array())) {
    if (settings.rank == 0) fmt::print(stderr, "note: {}\n", printable(note));
  }
  // The checkpoint is named after the output, and belongs beside the folder.
  while (settings.output.size() > 1 && settings.output.ends_with('/')) settings.output.pop_back();
  return std::make_unique<train::ChatTask>(settings,
                                           train::Chats{.training = example_paths(prepared, "training"),
                                                        .held_out = example_paths(prepared, "held_out"),
                                                        .longest = prepared.at("longest"),
                                                        .tokenizing_bytes = prepared.at("peak_bytes"),
                                                        .base_name = prepared.at("base_name"),
                                                        .adapter = prepared.at("adapter")});
}

Report describe_chat_task(const Json& prepared, const train::Settings& settings,
                          const train::ChatTask& task) {
  Report report;
  if (prepared.contains("training")) {
    const train::Pacing& pacing = task.pacing(train::Split::kTraining);
    const int64_t held_out = task.pacing(train::Split::kValidation).rows;
    const int64_t tokens = prepared.at("tokens"), labels = prepared.at("labels"),
                  longest = prepared.at("longest");
    const int64_t steps = settings.steps.value_or((Dim(settings.epochs) * pacing.steps_per_epoch()).value());
    report.text = fmt::format(
        "examples: {} of up to {} tokens, and {} held out; the loss is on {} of {} tokens\n"
        "recipe: {} steps of {} on {} examples, at a rate of {:g} ({})\n",
        pacing.rows, longest, held_out, labels, tokens, steps, settings.optimizer, pacing.step_rows,
        settings.lr, settings.schedule);
    report.json = {
        {"examples", pacing.rows}, {"held_out", held_out}, {"tokens", tokens}, {"learnt_tokens", labels}};
  }
  const NamedTensors& tensors = task.model().parameters();
  int64_t parameters = 0;
  for (const auto& [name, x] : tensors) parameters += x.numel();
  report.text += fmt::format("trained: {} parameters, in adapters for {} linear layers\n", parameters,
                             tensors.size() / 2);
  if (task.model().takes_single_tokens())
    report.text += "passes: a token at a time, which is slow; the graph allows no more\n";
  report.json["takes_single_tokens"] = task.model().takes_single_tokens();
  report.json["trained"] = {{"tensors", tensors.size()}, {"parameters", parameters}};
  return report;
}

}  // namespace

PlannedTask plan_chat_task(const Options& options, train::Settings& settings) {
  const Json prepared = Json::parse(options.prepared);
  std::unique_ptr<train::ChatTask> task = make_chat_task(prepared, settings);
  Report plan = describe_chat_task(prepared, settings, *task);
  plan.text += fmt::format("memory: at most {}\n", to_string(task->budget()));
  plan.json["memory"] = budget_json(task->budget());
  return {std::move(task), plan};
}

std::string chat_training_cost(const Options& options, train::Settings& settings) {
  const Json prepared = Json::parse(options.prepared);
  const std::unique_ptr<train::ChatTask> task = make_chat_task(prepared, settings);
  task->require_fit();
  const train::Pacing& pacing = task->pacing(train::Split::kTraining);
  const double length = prepared.contains("tokens")
                            ? prepared["tokens"].get<double>() / static_cast<double>(pacing.rows)
                            : prepared.at("longest").get<double>();
  return planned_cost(
      options, describe_chat_task(prepared, settings, *task),
      {.cost = task->cost(),
       .name = task->model().takes_single_tokens()
                   ? "one token"
                   : fmt::format("one pass over {} tokens", task->pass_rows()),
       .in_a_step = static_cast<double>(pacing.rank_rows) * length / static_cast<double>(task->pass_rows()),
       .budget = task->budget(),
       .trained = task->model().parameters()});
}

}  // namespace ebb::cli
