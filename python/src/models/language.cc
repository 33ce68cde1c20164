// Language models on token ids. The text around them is handled in Python.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <utility>

#include "arrays.h"
#include "core/check.h"
#include "interrupts.h"
#include "language/model.h"
#include "ops/interceptor.h"

namespace ebb::python {
namespace {

using WideIds = std::vector<int64_t>;

Tokens narrow_ids(const WideIds& ids, const LanguageModel& model) {
  Tokens tokens;
  tokens.reserve(ids.size());
  for (const int64_t id : ids) {
    require(std::in_range<Token>(id), "the id {} is outside the vocabulary of {} tokens", id,
            model.vocabulary());
    tokens.push_back(static_cast<Token>(id));
  }
  return tokens;
}

/// A vocabulary may hold any bytes.
nb::object item_object(const std::string& text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  if (!decoded) throw nb::python_error();
  return nb::steal(decoded);
}
nb::object item_object(auto number) { return nb::cast(number); }

template <class Item>
nb::list item_objects(const std::vector<Item>& items) {
  nb::list objects;
  for (const Item& item : items) objects.append(item_object(item));
  return objects;
}

nb::object metadata_value(const LanguageModel& model, const std::string& key) {
  const auto& metadata = model.impl().metadata;
  const std::optional<gguf::Field> field = metadata ? metadata->field(key) : std::nullopt;
  if (!field) return nb::none();
  const nb::list items = std::visit([](const auto& all) { return item_objects(all); }, field->items);
  return field->is_array ? nb::object(items) : nb::object(items[0]);
}

/// A step runs without the GIL, so another thread, or a signal's handler, could reach the generation
/// meanwhile.
class GuardedGeneration {
 public:
  explicit GuardedGeneration(Generation generation) : generation_(std::move(generation)) {}

  Generation& idle() {
    require(!is_stepping_, "the generation is in the middle of a step");
    return generation_;
  }

  std::vector<std::pair<size_t, Token>> step() {
    Generation& generation = idle();
    const ScopedValue stepping(is_stepping_, true);
    std::vector<std::pair<size_t, Token>> news;
    without_gil([&](const RunOptions& options) {
      for (const auto& [prompt, token] : generation.step(options)) news.emplace_back(prompt, token);
    });
    return news;
  }

 private:
  Generation generation_;
  bool is_stepping_ = false;  ///< Guarded by the GIL.
};

GuardedGeneration start_generation(const LanguageModel& model, const std::vector<WideIds>& prompts,
                                   int64_t max_tokens, float temperature, int64_t top_k, float top_p,
                                   float min_p, float repetition_penalty, std::optional<uint64_t> seed,
                                   const std::optional<WideIds>& stop) {
  std::vector<Tokens> narrowed;
  narrowed.reserve(prompts.size());
  for (const WideIds& prompt : prompts) narrowed.push_back(narrow_ids(prompt, model));
  GenerateOptions options{max_tokens, {repetition_penalty, temperature, top_k, top_p, min_p, seed}};
  if (stop) options.stop = narrow_ids(*stop, model);
  return GuardedGeneration(model.start(std::move(narrowed), options));
}

nb::dict stats_dict(const GenerationStats& stats) {
  nb::dict fields;
  fields["prompt_tokens"] = stats.prompt_tokens;
  fields["reused_tokens"] = stats.reused_tokens;
  fields["prompt_seconds"] = stats.prompt_seconds;
  fields["generated_tokens"] = stats.generated_tokens;
  fields["generation_seconds"] = stats.generation_seconds;
  return fields;
}

// In the order of Finish.
constexpr const char* kFinishNames[] = {"", "stop_token", "max_tokens", "context_full", "caller"};

}  // namespace

EBB_BINDINGS(m) {
  nb::class_<GuardedGeneration>(m, "NativeGeneration")
      .def("step", &GuardedGeneration::step)
      .def("done", [](GuardedGeneration& self) { return self.idle().done(); })
      .def(
          "end", [](GuardedGeneration& self, size_t prompt) { self.idle().end(prompt); }, "prompt"_a)
      .def(
          "tokens",
          [](GuardedGeneration& self, size_t prompt) {
            const std::span<const Token> tokens = self.idle().tokens(prompt);
            return Tokens(tokens.begin(), tokens.end());
          },
          "prompt"_a)
      .def(
          "finish",
          [](GuardedGeneration& self, size_t prompt) {
            return kFinishNames[static_cast<int>(self.idle().finish(prompt))];
          },
          "prompt"_a)
      .def("stats", [](GuardedGeneration& self) { return stats_dict(self.idle().stats()); });

  nb::class_<LanguageModel>(m, "NativeLanguageModel")
      .def(
          "__init__",
          [](LanguageModel* self, const nb::bytes& path, int threads, int64_t context, int64_t memory_limit,
             const nb::bytes& adapter) {
            const std::string name(path.c_str(), path.size());
            const LanguageOptions options{threads, context, memory_limit, {adapter.c_str(), adapter.size()}};
            std::optional<LanguageModel> model;
            without_gil([&](const RunOptions&) { model = load_language_model(name, options); });
            new (self) LanguageModel(std::move(*model));
          },
          "path"_a, "threads"_a, "context"_a, "memory_limit"_a, "adapter"_a)
      // It describes the model and has its metadata, but must never be asked to compute.
      .def_static(
          "without_weights",
          [](const nb::bytes& path) {
            return LanguageModel(open_language_model({path.c_str(), path.size()}, {}));
          },
          "path"_a)
      .def("architecture", &LanguageModel::architecture)
      .def("vocabulary", &LanguageModel::vocabulary)
      .def("context", &LanguageModel::context)
      .def("end_tokens", &LanguageModel::end_tokens)
      .def("metadata_keys",
           [](const LanguageModel& self) {
             const auto& metadata = self.impl().metadata;
             return nb::typed<nb::list, nb::str>(metadata ? item_objects(metadata->keys()) : nb::list());
           })
      .def("metadata", &metadata_value, "key"_a)
      .def(
          "logits",
          [](const LanguageModel& self, const WideIds& ids) {
            const Tokens tokens = narrow_ids(ids, self);
            Tensor logits;
            without_gil([&](const RunOptions& options) { logits = self.logits(tokens, options); });
            return to_array(logits);
          },
          "ids"_a)
      .def("start", &start_generation, "prompts"_a, "max_tokens"_a, "temperature"_a, "top_k"_a, "top_p"_a,
           "min_p"_a, "repetition_penalty"_a, "seed"_a.none(), "stop"_a.none());

  m.def(
      "_language_cost_json",
      [](const nb::bytes& path, int threads, int64_t context, int64_t memory_limit) {
        const std::string name(path.c_str(), path.size());
        std::string json;
        without_gil([&](const RunOptions&) {
          json = to_json(language_cost(name, {threads, context, memory_limit}));
        });
        return json;
      },
      "path"_a, "threads"_a, "context"_a, "memory_limit"_a);
}

}  // namespace ebb::python
