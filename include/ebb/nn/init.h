#pragma once

#include <optional>
#include <string_view>

#include "ebb/tensor.h"

#pragma GCC visibility push(default)

// Each function overwrites x, unseen by autograd.
namespace ebb::nn::init {

/// The factor that keeps a signal's variance through `nonlinearity`. `slope` is that of "leaky_relu".
double calculate_gain(std::string_view nonlinearity, std::optional<double> slope = {});

void constant_(const Tensor& x, double value);
void zeros_(const Tensor& x);
void ones_(const Tensor& x);
void eye_(const Tensor& x);
void uniform_(const Tensor& x, double a = 0, double b = 1);
void normal_(const Tensor& x, double mean = 0, double deviation = 1);
/// The normal distribution restricted to [a, b].
void trunc_normal_(const Tensor& x, double mean = 0, double deviation = 1, double a = -2, double b = 2);
void xavier_uniform_(const Tensor& x, double gain = 1);
void xavier_normal_(const Tensor& x, double gain = 1);
/// `mode` is "fan_in" or "fan_out".
void kaiming_uniform_(const Tensor& x, double a = 0, std::string_view mode = "fan_in",
                      std::string_view nonlinearity = "leaky_relu");
void kaiming_normal_(const Tensor& x, double a = 0, std::string_view mode = "fan_in",
                     std::string_view nonlinearity = "leaky_relu");
/// Orthonormal rows or columns, whichever are fewer, with all axes but the first flattened.
void orthogonal_(const Tensor& x, double gain = 1);

}  // namespace ebb::nn::init

#pragma GCC visibility pop
