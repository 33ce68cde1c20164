#include "language/onnx/folder.h"

#include <filesystem>
#include <set>

#include "core/check.h"
#include "language/adapter/peft_folder.h"
#include "language/model_folder.h"
#include "language/onnx/as_written.h"
#include "language/onnx/coded_weights.h"
#include "language/onnx/in_place.h"
#include "language/onnx/projections.h"
#include "language/onnx/quantized.h"
#include "language/onnx/whole_text.h"
#include "language/settings.h"

namespace ebb::language {
namespace {

constexpr int64_t kLongestContext = 1 << 24;
constexpr int64_t kLargestHead = 1 << 16;

Export genai_export(const std::string& folder) {
  const Settings model = Settings::read(folder, "genai_config.json").object("model");
  const Settings decoder = model.object("decoder");
  if (model.has("encoder") || model.has("embedding"))
    model.refuse("type", "only a model that is one decoder is supported");
  const std::filesystem::path file = decoder.text("filename");
  if (file.is_absolute() || std::ranges::find(file, "..") != file.end())
    decoder.refuse("filename", "it must lie inside the folder");

  Export found{.file = file,
               .head_size = decoder.integer("head_size", 0, kLargestHead, 0),
               .info = {.architecture = model.text("type"),
                        .context = model.integer("context_length", 1, kLongestContext),
                        .end_tokens = end_tokens_in(model)}};
  const Settings inputs = decoder.object("inputs"), outputs = decoder.object("outputs");
  const auto rename = [](const Settings& names, const std::string& key, std::string& name) {
    name = names.text(key, name);
  };
  rename(inputs, "input_ids", found.ids);
  rename(inputs, "attention_mask", found.mask);
  rename(inputs, "position_ids", found.positions);
  rename(inputs, "past_key_names", found.pasts[0]);
  rename(inputs, "past_value_names", found.pasts[1]);
  rename(outputs, "logits", found.logits);
  rename(outputs, "present_key_names", found.presents[0]);
  rename(outputs, "present_value_names", found.presents[1]);
  return found;
}

// Empty if there is none. Variants such as model_q4.onnx differ in precision, so none is chosen over another.
std::string optimum_file(const std::string& folder) {
  for (const std::string place : {"", "onnx/"}) {
    std::set<std::string> names = files_in(folder + "/" + place);
    for (const char* usual : {"model.onnx", "decoder_model_merged.onnx"}) {
      if (names.contains(usual)) return place + usual;
    }
    std::erase_if(names, [](const std::string& name) {
      return !(name.starts_with("model") || name.starts_with("decoder_model_merged")) ||
             !name.ends_with(".onnx");
    });
    if (names.empty()) continue;
    require(names.size() == 1,
            "it has several ONNX files, such as {} and {}; keep one, or name it model.onnx",
            quote(place + *names.begin()), quote(place + *names.rbegin()));
    return place + *names.begin();
  }
  return {};
}

Export optimum_export(const std::string& folder, std::string file) {
  const Settings config = Settings::read(folder, "config.json");
  const Settings model = config.has("text_config") ? config.object("text_config") : config;
  const std::string context_key = model.has("n_positions") ? "n_positions" : "max_position_embeddings";
  Export found{.file = std::move(file),
               .head_size = model.integer("head_dim", 0, kLargestHead, 0),
               .info = {.architecture = config.text("model_type"),
                        .context = model.integer(context_key, 1, kLongestContext)}};
  // Past this length LongRoPE must rotate the cached keys anew, and these graphs hide the moment.
  for (const Settings& rotary : {model.object("rope_scaling"), model.object("rope_parameters")}) {
    const std::string key = "original_max_position_embeddings";
    if (rotary.has("long_factor"))
      found.info.context = (model.has(key) ? model : rotary).integer(key, 1, found.info.context);
  }
  found.info.end_tokens = end_tokens_of_folder(folder, config);
  return found;
}

std::optional<Export> find_export(const std::string& folder) {
  const std::set<std::string> files = files_in(folder);
  if (files.contains("genai_config.json")) return genai_export(folder);
  if (files.contains("model.safetensors") || files.contains("model.safetensors.index.json")) return {};
  const std::string file = optimum_file(folder);
  return file.empty() ? std::nullopt : std::optional(optimum_export(folder, file));
}

std::unique_ptr<Network> open_export(const std::string& folder, const Export& found,
                                     const LanguageOptions& options) try {
  const ScopedValue inference(modes(), Modes{.grad_enabled = false});
  const auto import_adapted = [&](StepForm form) {
    const Respelling respell = options.adapter.empty() ? nullptr : spell_out_products;
    ExportedStep step = import_step(folder + "/" + found.file, found, form, respell, options.memory_limit);
    if (options.adapter.empty()) return step;
    mark_projections(step, found.info.architecture);
    attach_adapter(step.graph, options.adapter);
    return step;
  };
  const int64_t context = std::min(options.context > 0 ? options.context : INT64_MAX, found.info.context);
  try {
    NetworkInfo info = found.info;
    CachedStep step = cache_in_place(import_adapted(StepForm::kManySamples), context, info);
    return make_cached_network(std::move(step), std::move(info), options);
  } catch (const MustRunAsWritten&) {
    return run_as_written(import_adapted(StepForm::kAsWritten), context, found.info, options);
  }
} catch (const Error&) {
  rethrow_within(printable(found.file));
}

ExportedStep import_for_training(const std::string& folder, const Export& found, StepForm form) {
  const Respelling respell = [](onnx::ModelProto& model) {
    spell_out_products(model);
    keep_weights_coded(model);
  };
  ExportedStep step = import_step(folder + "/" + found.file, found, form, respell, 0);
  mark_projections(step, found.info.architecture);
  unround_activations(step.graph);
  return step;
}

}  // namespace

std::unique_ptr<Network> open_onnx_folder(const std::string& folder, const LanguageOptions& options) {
  const std::optional<Export> found = find_export(folder);
  return found ? open_export(folder, *found, options) : nullptr;
}

std::optional<CachedStep> onnx_folder_step(const std::string& folder, NetworkInfo& info) {
  const std::optional<Export> found = find_export(folder);
  if (!found) return {};
  const ScopedValue inference(modes(), Modes{.grad_enabled = false});
  for (const StepForm form : {StepForm::kManySamples, StepForm::kOneSample}) {
    try {
      info = found->info;
      CachedStep cached = cache_in_place(import_for_training(folder, *found, form), info.context, info);
      if (!cached.mixes_rows) return cached;
    } catch (const MustRunAsWritten&) {
      continue;
    }
  }
  info = found->info;
  return whole_text_step(import_for_training(folder, *found, StepForm::kWholeText));
}

std::optional<ExportedStep> onnx_folder_token_step(const std::string& path, NetworkInfo& info) {
  std::error_code unreadable;
  const std::optional<Export> found =
      std::filesystem::is_directory(path, unreadable) ? find_export(path) : std::nullopt;
  if (!found) return {};
  const ScopedValue inference(modes(), Modes{.grad_enabled = false});
  info = found->info;
  return import_for_training(path, *found, StepForm::kAsWritten);
}

}  // namespace ebb::language
