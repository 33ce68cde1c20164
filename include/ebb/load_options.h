#pragma once

#include <cstdint>

#include "ebb/ops/view.h"

#pragma GCC visibility push(default)

namespace ebb {

/// The precision of the operands of a float32 model's products and convolutions. TF32 is a GPU's format with
/// ten bits of fraction; a CPU uses float32 in its place.
enum class Precision : uint8_t { kFloat32, kBFloat16, kTensorFloat32 };

struct LoadOptions {
  /// The most threads that one run uses; 0 takes the process's default.
  int threads = 0;
  Precision precision = Precision::kFloat32;
  /// False runs the graph as written, with no fusion and no packed weights.
  bool optimize = true;
  /// Allows Winograd's algorithms for convolutions and products: fewer multiplications, larger weights.
  bool winograd = true;
  SplitMode split = SplitMode::kAuto;
  /// Refuse a load or a run whose `peak_bytes` (ebb/cost.h) is above this; 0 sets no limit.
  int64_t memory_limit = 0;
  /// Outputs at positions that attention's mask hides are zeros, and are not computed. Without this, padding
  /// is skipped only where it cannot reach an output.
  bool skip_padding = false;
  /// Holds the weights, runs the model and keeps its outputs. Inputs on the CPU are copied there.
  Device device = Device::kCpu;
};

}  // namespace ebb

#pragma GCC visibility pop
