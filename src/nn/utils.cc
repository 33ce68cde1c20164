#include "ebb/nn/utils.h"

#include <cmath>

#include "core/check.h"
#include "ebb/autograd.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/in_place.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/reduction.h"

namespace ebb::nn::utils {
namespace {

Tensors gradients_of(TensorList parameters) {
  Tensors gradients;
  for (const Tensor& parameter : parameters) {
    if (Tensor gradient = parameter.grad()) gradients.push_back(std::move(gradient));
  }
  return gradients;
}

}  // namespace

Tensor clip_grad_norm_(TensorList parameters, double max_norm, double norm_type, bool error_if_nonfinite) {
  require(max_norm >= 0, "clip_grad_norm_: expected a max_norm of at least 0, found {}", max_norm);
  const NoGrad no_grad;
  const Tensors gradients = gradients_of(parameters);
  Tensors norms;
  for (const Tensor& gradient : gradients) {
    if (gradient.shape().numel() != 0) norms.push_back(norm(gradient, norm_type));
  }
  if (norms.empty()) return zeros({});
  Tensor total = norm(stack(norms), norm_type);
  const auto size = total.item<double>();
  require(!error_if_nonfinite || std::isfinite(size), "clip_grad_norm_: the gradients' norm is {}", size);
  const double factor = max_norm / (size + 1e-6);
  if (factor >= 1) return total;
  for (const Tensor& gradient : gradients) mul_(gradient, factor);
  return total;
}

void clip_grad_value_(TensorList parameters, double clip_value) {
  require(clip_value >= 0, "clip_grad_value_: expected a clip_value of at least 0, found {}", clip_value);
  const NoGrad no_grad;
  for (const Tensor& gradient : gradients_of(parameters))
    copy_(gradient, clamp(gradient, -clip_value, clip_value));
}

}  // namespace ebb::nn::utils
