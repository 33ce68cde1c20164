#pragma once

#include <string>
#include <vector>

#include "ebb/nn/module.h"

#pragma GCC visibility push(default)

namespace ebb::nn {

/// An ONNX file as a module, which `call` runs on the graph's inputs in order. Its parameters are the
/// trainable initializers, under their own names. Those that match a pattern of `freeze`, such as
/// "encoder.layer.[0-3].*", require no gradient; a pattern that matches none is an error. Nothing refers to
/// the file afterwards.
ModulePtr from_onnx(const std::string& path, const std::vector<std::string>& freeze = {});

}  // namespace ebb::nn

#pragma GCC visibility pop
