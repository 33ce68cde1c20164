#include "ebb/nn/init.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "core/check.h"
#include "core/layout.h"
#include "ebb/autograd.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/in_place.h"
#include "ebb/ops/random.h"
#include "ebb/ops/view.h"
#include "ops/device.h"

namespace ebb::nn::init {
namespace {

void overwrite(const Tensor& x, const Tensor& values) {
  const NoGrad no_grad;
  copy_(x, values);
}

// Half types are drawn in float32 and rounded once.
DType drawing_dtype(std::string_view name, const Tensor& x) {
  require(is_floating(x.dtype()), "{}: expected a floating tensor, found {}", name, x.dtype());
  return is_half(x.dtype()) ? DType::kFloat32 : x.dtype();
}

double fan(std::string_view name, const Tensor& x, std::string_view mode) {
  require(x.rank() >= 2, "{}: expected at least two axes, found {}", name, x.shape());
  if (mode != "fan_in" && mode != "fan_out") fail("{}: mode {} is not fan_in or fan_out", name, quote(mode));
  const int64_t count = x.size(mode == "fan_in" ? 1 : 0) * product(x.sizes(), 2, x.rank());
  return static_cast<double>(std::max<int64_t>(count, 1));
}

double xavier_deviation(std::string_view name, const Tensor& x, double gain) {
  return gain * std::sqrt(2 / (fan(name, x, "fan_in") + fan(name, x, "fan_out")));
}

void uniform_with_deviation(const Tensor& x, double deviation) {
  init::uniform_(x, -std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation);
}

double normal_cdf(double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; }

// Newton's method on the logarithm, which is concave: from below, it converges without overshooting.
double normal_quantile(double p) {
  if (p > 0.5) return -normal_quantile(1 - p);
  const double goal = std::log(std::max(p, 1e-300));
  double z = -std::sqrt(-2 * goal);
  for (double change = 1; change > 1e-8; z += change) {
    const double cdf = normal_cdf(z);
    change = (goal - std::log(cdf)) * cdf * std::sqrt(2 * std::numbers::pi) * std::exp(z * z / 2);
  }
  return z;
}

// Modified Gram-Schmidt on the rows.
void orthonormalize(double* matrix, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; ++r) {
    double* row = matrix + r * columns;
    for (const double* done = matrix; done != row; done += columns) {
      const double overlap = std::transform_reduce(row, row + columns, done, 0.0);
      for (int64_t c = 0; c < columns; ++c) row[c] -= overlap * done[c];
    }
    const double length = std::sqrt(std::transform_reduce(row, row + columns, row, 0.0));
    for (int64_t c = 0; c < columns; ++c) row[c] /= length;
  }
}

}  // namespace

double calculate_gain(std::string_view nonlinearity, std::optional<double> slope) {
  if (nonlinearity == "tanh") return 5.0 / 3;
  if (nonlinearity == "relu") return std::numbers::sqrt2;
  if (nonlinearity == "leaky_relu") return std::sqrt(2 / (1 + std::pow(slope.value_or(0.01), 2)));
  if (nonlinearity == "selu") return 0.75;
  for (const std::string_view neutral : {"linear", "sigmoid", "conv1d", "conv2d", "conv3d",
                                         "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}) {
    if (nonlinearity == neutral) return 1;
  }
  fail("calculate_gain: nonlinearity {} is not supported", quote(nonlinearity));
}

void constant_(const Tensor& x, double value) {
  const NoGrad no_grad;
  fill_(x, value);
}

void zeros_(const Tensor& x) { constant_(x, 0); }

void ones_(const Tensor& x) { constant_(x, 1); }

void eye_(const Tensor& x) {
  require(x.rank() == 2, "eye_: expected a matrix, found {}", x.shape());
  overwrite(x, eye(x.extent(0), x.extent(1), x.dtype()));
}

void uniform_(const Tensor& x, double a, double b) {
  require(a <= b, "uniform_: expected a <= b, found {} and {}", a, b);
  overwrite(x, add_(mul_(rand(x.shape(), drawing_dtype("uniform_", x)), b - a), a));
}

void normal_(const Tensor& x, double mean, double deviation) {
  require(deviation >= 0, "normal_: expected a deviation of at least 0, found {}", deviation);
  overwrite(x, add_(mul_(randn(x.shape(), drawing_dtype("normal_", x)), deviation), mean));
}

void trunc_normal_(const Tensor& x, double mean, double deviation, double a, double b) {
  require(deviation > 0 && a <= b,
          "trunc_normal_: expected a positive deviation and a <= b, found {}, {} and {}", deviation, a, b);
  drawing_dtype("trunc_normal_", x);
  // Probabilities are precise near 0 but not near 1, so an interval above the mean is mirrored.
  const double scale = a > mean ? -deviation : deviation;
  const double from = normal_cdf((a - mean) / scale);
  const double to = normal_cdf((b - mean) / scale);
  const Tensor values = readable_on_host(rand(x.shape(), DType::kFloat64));
  for (double& value : std::span(values.data<double>(), static_cast<size_t>(values.numel()))) {
    value = std::clamp(mean + scale * normal_quantile(std::lerp(from, to, value)), a, b);
  }
  overwrite(x, values);
}

void xavier_uniform_(const Tensor& x, double gain) {
  uniform_with_deviation(x, xavier_deviation("xavier_uniform_", x, gain));
}

void xavier_normal_(const Tensor& x, double gain) {
  init::normal_(x, 0, xavier_deviation("xavier_normal_", x, gain));
}

void kaiming_uniform_(const Tensor& x, double a, std::string_view mode, std::string_view nonlinearity) {
  uniform_with_deviation(x, calculate_gain(nonlinearity, a) / std::sqrt(fan("kaiming_uniform_", x, mode)));
}

void kaiming_normal_(const Tensor& x, double a, std::string_view mode, std::string_view nonlinearity) {
  init::normal_(x, 0, calculate_gain(nonlinearity, a) / std::sqrt(fan("kaiming_normal_", x, mode)));
}

void orthogonal_(const Tensor& x, double gain) {
  require(x.rank() >= 2, "orthogonal_: expected at least two axes, found {}", x.shape());
  drawing_dtype("orthogonal_", x);
  const int64_t rows = x.size(0);
  const int64_t columns = product(x.sizes(), 1, x.rank());
  const Tensor wide =
      readable_on_host(randn({std::min(rows, columns), std::max(rows, columns)}, DType::kFloat64));
  orthonormalize(wide.data<double>(), wide.size(0), wide.size(1));
  overwrite(x, reshape(rows > columns ? transpose(wide, 0, 1) : wide, x.shape()) * gain);
}

}  // namespace ebb::nn::init
