#pragma once

#include <utility>

#include "ops/window.h"

// Pooling over any number of spatial axes. Global pooling is `mean` or `amax`.
namespace ebb {

/// Padding never wins, and NaN always does. Integers are allowed.
Tensor max_pool(const Tensor& x, IntList kernel, const Window& window, bool ceil_mode = false);
/// Also gives, as int64, the row-major position of each first maximum within its own channel.
std::pair<Tensor, Tensor> max_pool_with_indices(const Tensor& x, IntList kernel, const Window& window,
                                                bool ceil_mode = false);

/// What an average pool divides each window's sum by.
enum class Divisor : uint8_t {
  kInside,  ///< The taps that fall inside the input.
  kPadded,  ///< Those inside the input or its padding.
  kOne,     ///< Nothing: the result is the sum.
};
Tensor average_pool(const Tensor& x, IntList kernel, const Window& window, bool ceil_mode, Divisor divisor);

/// Output i of n covers inputs [floor(i * size / n), ceil((i + 1) * size / n)).
Tensor adaptive_max_pool(const Tensor& x, const Shape& sizes);
Tensor adaptive_average_pool(const Tensor& x, const Shape& sizes);

OperatorList pooling_operators();

}  // namespace ebb
