#pragma once

#include "language/cached_network.h"

namespace ebb::language {

/// The network of a folder that ONNX Runtime GenAI or optimum wrote. Null if the folder holds no ONNX file,
/// or holds safetensors too.
std::unique_ptr<Network> open_onnx_folder(const std::string& folder, const LanguageOptions& options);
/// Its step for training, with the projections marked.
std::optional<CachedStep> onnx_folder_step(const std::string& folder, const LanguageOptions& options,
                                           NetworkInfo& info);

}  // namespace ebb::language
