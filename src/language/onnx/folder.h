#pragma once

#include "language/cached_network.h"
#include "language/onnx/exported_step.h"

namespace ebb::language {

/// The network of a folder that ONNX Runtime GenAI or optimum wrote. Null if the folder holds no ONNX file,
/// or holds safetensors too.
std::unique_ptr<Network> open_onnx_folder(const std::string& folder, const LanguageOptions& options);
/// Its step for training, with the projections marked. Throws MustRunAsWritten if the graph cannot take a
/// text at once.
std::optional<CachedStep> onnx_folder_step(const std::string& folder, NetworkInfo& info);
/// The same in the form kAsWritten, which any graph that generates has. Nothing for another kind of model.
std::optional<ExportedStep> onnx_folder_token_step(const std::string& path, NetworkInfo& info);

}  // namespace ebb::language
