#pragma once

#include <string_view>

namespace ebb {

/// One formula covers SGD, Adam and Adagrad. Steps whose array is missing are left out.
///
///     g = sign * gradient + weight_decay * parameter
///     first = first_decay * first + first_gain * g
///     second = second_decay * second + second_gain * g * g
///     direction = nesterov ? g + first_decay * first : first
///     parameter = shrink * parameter - lr * direction / (root_scale * sqrt(second) + eps)
struct UpdateRule {
  double lr = 0;
  double sign = 1;
  double weight_decay = 0;
  double shrink = 1;
  double first_decay = 0;
  double first_gain = 1;
  bool nesterov = false;
  double second_decay = 1;
  double second_gain = 1;
  double root_scale = 1;
  double eps = 0;
};

/// The name of the operator that applies an UpdateRule. Its input is the gradient, and its outputs, which it
/// updates in place, are (parameter, first, second, largest). All are float32 or all float64, dense, and of
/// one layout; unused ones are undefined.
inline constexpr std::string_view kOptimizerStepName = "optimizer_step";

}  // namespace ebb
