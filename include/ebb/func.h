#pragma once

#include <functional>
#include <string>

#include "ebb/tensor.h"

#pragma GCC visibility push(default)

// Transforms of functions on tensors. They nest in any order.
namespace ebb::func {

using Function = std::function<Tensors(TensorList)>;

struct VmapOptions {
  /// What a random operator does inside the function.
  enum class Randomness : uint8_t { kError, kSame, kDifferent };
  Randomness randomness = Randomness::kError;
  /// Told, once per call and operator, when one has no batching rule and runs in a loop. The default writes
  /// to standard error.
  std::function<void(const std::string& message)> warn;
};

/// Calls `function` once, for all the slices along axis 0 of `inputs` together, and stacks its results along
/// axis 0. Tensors that it captures are the same for every slice.
Tensors vmap(const Function& function, TensorList inputs, const VmapOptions& options = {});

struct Gradients {
  Tensors gradients;  ///< By input.
  Tensors outputs;
};

/// Differentiates the first output of `function`, a scalar, by each input. Inside `vmap`, every slice gets
/// gradients of its own.
Gradients grad(const Function& function, TensorList inputs);

}  // namespace ebb::func

#pragma GCC visibility pop
