// Tells which kind of model a path holds, and loads it.
#include <filesystem>

#include "core/check.h"
#include "formats/gguf/gguf.h"
#include "language/adapter/peft_folder.h"
#include "language/decoder/decoder.h"
#include "language/model.h"
#include "language/model_folder.h"
#include "language/onnx/folder.h"
#include "platform/float_modes.h"

namespace ebb {
namespace {

bool is_folder(const std::string& path) {
  std::error_code unreadable;  // Opening it as a file will say why.
  return std::filesystem::is_directory(path, unreadable);
}

/// Throws, with advice, for the paths that are most often given in place of a model's.
void refuse_near_misses(const std::string& path) {
  require(is_folder(path) || (!path.ends_with(".onnx") && !path.ends_with(".safetensors")),
          "a language model needs more than this file; pass its folder, which has config.json or "
          "genai_config.json");
  if (const auto files = language::files_in(path);
      !files.contains("config.json") && !files.contains("genai_config.json")) {
    for (const std::string& file : files) {
      if (file.ends_with(".gguf"))
        fail("it has no config.json; to load a GGUF file, pass its own path, such as {}",
             quote(std::filesystem::path(path).append(file).string()));
    }
    require(!files.contains(language::kAdapterSettings),
            "it is an adapter; pass the model that it was trained on, and this folder as its adapter");
  }
}

std::unique_ptr<language::Network> open_folder(const std::string& folder, const LanguageOptions& options) {
  if (auto network = language::open_onnx_folder(folder, options)) return network;
  return language::make_decoder(language::checkpoint_of_folder(folder), options);
}

}  // namespace

bool names_language_model(const std::string& path) {
  return is_folder(path) || path.ends_with(".gguf") || gguf::is_gguf(path);
}

std::shared_ptr<detail::LanguageModelImpl> open_language_model(const std::string& path,
                                                               const LanguageOptions& options) {
  require(options.context >= 0, "context: expected a number of tokens, found {}", options.context);
  for (const std::string& given : {path, options.adapter})
    require(given.find('\0') == std::string::npos, "the path {} holds a zero byte", quote(given));
  const FloatModes standard;
  auto model = std::make_shared<detail::LanguageModelImpl>();
  try {
    refuse_near_misses(path);
    if (is_folder(path)) {
      model->network = open_folder(path, options);
    } else {
      const gguf::Contents file = gguf::read_header(path);
      model->metadata = file.metadata;
      model->network = language::make_decoder(language::checkpoint_of_gguf(file), options);
    }
    model->sizing = language::choose_sizing(*model->network, options);
  } catch (const Error&) {
    rethrow_within(printable(path));
  }
  return model;
}

language::CachedStep language::open_marked_step(const std::string& path, const LanguageOptions& options,
                                                NetworkInfo& info) {
  refuse_near_misses(path);
  if (!is_folder(path)) return decoder_step(checkpoint_of_gguf(gguf::read_header(path)), options, info);
  if (std::optional<CachedStep> step = onnx_folder_step(path, info)) return std::move(*step);
  return decoder_step(checkpoint_of_folder(path), options, info);
}

LanguageModel load_language_model(const std::string& path, const LanguageOptions& options) {
  auto model = open_language_model(path, options);
  try {
    finish_model(model->network->model());
  } catch (const Error&) {
    rethrow_within(printable(path));
  }
  return LanguageModel(std::move(model));
}

}  // namespace ebb
