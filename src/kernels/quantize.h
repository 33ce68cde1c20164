#pragma once

#include <cstdint>

namespace ebb::kernels {

struct Quantization {
  float scale;
  uint8_t zero_point;
};

/// Maps the smallest range that covers x and zero onto bytes. A NaN in x makes the scale NaN. Uses all
/// threads.
Quantization quantize_dynamically(const float* x, int64_t count, uint8_t* bytes);

}  // namespace ebb::kernels
