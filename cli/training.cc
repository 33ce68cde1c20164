#include "training.h"

#include <fmt/format.h>

#include "analysis/report/text.h"
#include "core/check.h"
#include "python.h"

namespace ebb::cli {
namespace {

using onnx::Entry;
using onnx::Verdict;

int64_t count_of(const Entry& entry) { return entry.type.shape.numel().value(); }

struct Tally {
  void add(const Entry& entry) {
    ++tensors;
    parameters += count_of(entry);
  }

  std::string text() const {
    return fmt::format("{} tensor{}, {} parameter{}", tensors, tensors == 1 ? "" : "s", parameters,
                       parameters == 1 ? "" : "s");
  }
  Json json() const { return {{"tensors", tensors}, {"parameters", parameters}}; }

  int64_t tensors = 0;
  int64_t parameters = 0;
};

struct Tallies {
  explicit Tallies(const train::Job& job) {
    // These differ from the entries by the adapters, and by the rows of a table that the data never reaches.
    for (const auto& [name, x] : job.trained()) {
      ++trained.tensors;
      trained.parameters += x.numel();
    }
    for (const Entry& entry : job.entries()) {
      if (entry.is_tracked) tracked.add(entry);
      if (entry.overruled) overruled[*entry.overruled].push_back(entry.name);
      if (entry.verdict == Verdict::kTrained) {
        if (is_half(entry.type.dtype)) widened.add(entry);
      } else {
        untrained.add(entry);
        by_reason[entry.verdict].add(entry);
      }
    }
  }

  Tally trained, untrained, widened, tracked;
  std::map<Verdict, Tally> by_reason;
  std::map<Verdict, std::vector<std::string>> overruled;
};

/// The first few, and how many more there are.
std::string some_of(std::span<const std::string> names) {
  constexpr size_t kShown = 6;
  if (names.size() <= kShown) return printable(fmt::format("{}", fmt::join(names, ", ")));
  return fmt::format("{} and {} more", some_of(names.first(kShown)), names.size() - kShown);
}

/// The model's final activation, if the loss undoes it. Otherwise null.
const char* ending_of(const train::Job& job) {
  const train::Ending ending = job.objective().undone_ending();
  if (ending == train::Ending::kNone) return nullptr;
  return ending == train::Ending::kSoftmax ? "softmax" : "sigmoid";
}

}  // namespace

train::Settings settings_of(const Options& options) {
  require(options.load.device == Device::kCpu || job_of(options) != "chats",
          "--device: a language model is trained only on the CPU");
  train::Settings settings = options.training;
  settings.model = options.model;
  settings.output = options.output.value_or("");
  settings.seed = options.seed;
  settings.memory = options.load.memory_limit;
  return settings;
}

Json budget_json(const train::Budget& budget) {
  return {{"weights_bytes", budget.weights},     {"optimizer_bytes", budget.optimizer},
          {"gradients_bytes", budget.gradients}, {"arena_bytes", budget.activations},
          {"data_bytes", budget.data},           {"program_bytes", budget.program},
          {"peak_bytes", budget.total()}};
}

std::string tensors_summary(const train::Job& job) {
  const std::vector<Entry>& entries = job.entries();
  const Tallies tallies(job);
  std::string text = fmt::format("trained: {}\n", tallies.trained.text());
  if (const train::Settings& settings = job.settings(); settings.lora > 0) {
    text += fmt::format("  with adapters of rank {} and alpha {:g}, which are merged into the output\n",
                        settings.lora, lora_alpha(settings));
  }
  if (tallies.widened.tensors > 0) text += fmt::format("  in float32 copies: {}\n", tallies.widened.text());
  for (const auto& [verdict, names] : tallies.overruled)
    text += fmt::format("  by --train, though judged {}: {}\n", to_string(verdict), some_of(names));
  text += fmt::format("not trained: {}\n", tallies.untrained.text());
  for (const auto& [verdict, tally] : tallies.by_reason)
    text += fmt::format("  {}: {}\n", to_string(verdict), tally.text());
  if (tallies.tracked.tensors > 0) {
    text +=
        fmt::format("training mode: {} running statistics are updated, and the output is set for inference\n",
                    tallies.tracked.tensors);
  }
  for (const Entry& entry : entries) {
    if (!entry.ties.empty())
      text += printable(fmt::format("tied: {} serves {}", entry.name, fmt::join(entry.ties, ", "))) + '\n';
  }
  for (const std::vector<std::string>& names : job.inventory().parted)
    text += fmt::format("parted: {} are stored as one, and learn apart\n", some_of(names));
  if (!job.inventory().missing.empty()) {
    text += fmt::format(
        "missing: the file declares {}, but does not hold them\n"
        "  to train parameters that the exporter removed or folded, export with optimize=False\n",
        some_of(job.inventory().missing));
  }
  if (const char* ending = ending_of(job))
    text += fmt::format("ending: the final {} is undone for the loss\n", ending);
  return text;
}

Json tensors_summary_json(const train::Job& job) {
  const std::vector<Entry>& entries = job.entries();
  const Tallies tallies(job);
  Json reasons = Json::array(), ties = Json::array(), overruled = Json::array();
  for (const auto& [verdict, tally] : tallies.by_reason) {
    reasons.emplace_back(Json{{"reason", to_string(verdict)}}).update(tally.json());
  }
  for (const Entry& entry : entries) {
    if (!entry.ties.empty()) ties.push_back({{"name", entry.name}, {"uses", entry.ties}});
    if (entry.overruled) overruled.push_back({{"name", entry.name}, {"reason", to_string(*entry.overruled)}});
  }
  const char* ending = ending_of(job);
  return {{"trained", tallies.trained.json()},
          {"float32_copies", tallies.widened.json()},
          {"not_trained", reasons},
          {"overruled", overruled},
          {"ties", ties},
          {"parted", job.inventory().parted},
          {"missing", job.inventory().missing},
          {"undone_ending", ending ? Json(ending) : Json(nullptr)}};
}

std::string tensors_table(const std::vector<Entry>& entries) {
  std::vector<const Entry*> ordered;
  for (const Entry& entry : entries) ordered.push_back(&entry);
  std::ranges::stable_sort(ordered, {}, &Entry::verdict);
  Table table({"tensor", "reason", "type", "also named", "parameters"}, 4);
  for (const Entry* entry : ordered) {
    const size_t shown = std::min<size_t>(entry->aliases.size(), 2);
    table.add({entry->name, std::string(to_string(entry->verdict)), to_string(entry->type),
               fmt::format("{}{}", fmt::join(std::span(entry->aliases).last(shown), ", "),
                           shown < entry->aliases.size() ? ", ..." : ""),
               std::to_string(count_of(*entry))});
  }
  return table.render();
}

Json tensors_json(const std::vector<Entry>& entries) {
  Json list = Json::array();
  for (const Entry& entry : entries) {
    const Ints sizes = entry.type.shape.values();
    list.push_back({{"name", entry.name},
                    {"aliases", entry.aliases},
                    {"reason", to_string(entry.verdict)},
                    {"dtype", fmt::format("{}", entry.type.dtype)},
                    {"shape", std::vector(sizes.begin(), sizes.end())},
                    {"parameters", count_of(entry)}});
  }
  return list;
}

}  // namespace ebb::cli
