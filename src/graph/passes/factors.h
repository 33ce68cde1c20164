#pragma once

#include <limits>
#include <optional>
#include <unordered_map>

#include "graph/graph.h"

// When a constant that multiplies a sum of products may move into the weights instead. A huge factor could
// overflow them, which turns a sum that has a sign into NaN, and a tiny one could round them to nothing.
namespace ebb {

/// The extremes of some numbers' absolute values.
struct Magnitudes {
  double least = std::numeric_limits<double>::infinity();  ///< Of those that are not zero.
  double most = 0;                                         ///< Infinite if there is a NaN.
  bool has_zero = false;
};

/// Those of a constant's elements, which are read and computed if need be. Nothing if that would take more
/// than a few operations on vectors, so no matrix or filter is ever read for it.
std::optional<Magnitudes> magnitudes_of(const Tensor& constant);

/// Multiplies weights by constants during one pass, and keeps count, since harmless factors in a row can come
/// to a harmful one. Zeros are common, as dead channels, and harmless.
class WeightScaler {
 public:
  /// `weights * factor`, or undefined if that is not known to be safe.
  Tensor scale(const Tensor& weights, const Tensor& factor) {
    return scale(weights, factor, weights.shape(), factor.shape());
  }
  /// The same, where the two broadcast only once they have these shapes. The result has that of `weights`.
  Tensor scale(const Tensor& weights, const Tensor& factor, const Shape& weights_as, const Shape& factor_as);

 private:
  struct Scaled {
    Tensor weights;  ///< Keeps the key from being reused.
    Magnitudes factor;
  };
  std::unordered_map<const void*, Scaled> scaled_;
};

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
