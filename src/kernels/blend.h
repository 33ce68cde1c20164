#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ebb::kernels {

/// A term of a weighted sum.
struct Tap {
  int64_t offset;  ///< In bytes.
  double weight;
};

/// y[i] is the sum of each tap's weight times element i of the floats at its offset from x.
void blend_rows(const std::byte* x, std::span<const Tap> taps, float* y, int64_t length);

}  // namespace ebb::kernels
