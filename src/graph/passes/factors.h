#pragma once

#include <algorithm>
#include <cmath>

#include "ebb/tensor.h"

namespace ebb {

/// Whether a constant that multiplies, or divides, a sum of products can be moved into the weights instead. A
/// huge factor could overflow them, which turns a sum that has a sign into NaN. Zeros among other factors are
/// common, as dead channels, and harmless. Of constants too large to have been read, only a divisor is
/// suspect.
inline bool is_safe_factor(const Tensor& constant, bool divides = false) {
  constexpr double kLargest = 1e12;
  if (!constant.has_data()) return !divides;
  const std::vector<double> values = constant.to_vector<double>();
  return std::all_of(values.begin(), values.end(), [&](double value) {
    const double factor = std::abs(divides ? 1 / value : value);
    return factor < kLargest && (values.size() > 1 || factor > 1 / kLargest);
  });
}

/// Whether `operand` broadcasts to the shape of an image, and varies only from channel to channel.
inline bool varies_only_by_channel(const Tensor& operand, const Tensor& image) {
  if (operand.rank() > image.rank()) return false;
  for (int64_t axis = 0; axis < operand.rank(); ++axis) {
    const bool is_channels =
        axis + image.rank() - operand.rank() == 1 && operand.extent(axis) == image.extent(1);
    if (operand.extent(axis) != 1 && !is_channels) return false;
  }
  return true;
}

}  // namespace ebb
