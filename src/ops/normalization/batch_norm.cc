// Normalisations with parameters for each channel: batch and group. Both work in the layout that x has.

#include "ebb/ops/creation.h"
#include "ebb/ops/in_place.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/normalization.h"
#include "ebb/ops/reduction.h"
#include "ebb/ops/view.h"
#include "ops/device.h"
#include "ops/eager_layout.h"
#include "ops/elementwise/binary.h"
#include "ops/elementwise/elementwise.h"
#include "ops/interceptor.h"
#include "ops/normalization/normalization.h"
#include "ops/reduction/reduction.h"

namespace ebb {
namespace {

using enum BatchNormAttrs::Input;

void require_channels(std::string_view op, const Tensor& x) {
  require(is_floating(x.dtype()), "{}: expected a floating tensor, found {}", op, x.dtype());
  require(x.rank() >= 2, "{}: the input needs a batch and a channel dimension, but is {}", op, x.shape());
}

void require_per_channel(std::string_view op, const Tensor& x, std::string_view role,
                         const Tensor& parameter) {
  if (!parameter) return;
  require(parameter.rank() == 1 && may_equal(parameter.extent(0), x.extent(1)),
          "{}: the {} must be [{}], one for each channel of {}, but is {}", op, role, x.extent(1), x.shape(),
          parameter.shape());
  require_same_dtype(op, {x, parameter});
}

Types batch_norm_shape(Operands in, const Attributes& /*unused*/) {
  constexpr std::string_view kRoles[] = {"input", "mean", "variance", "weight", "bias"};
  require_channels("batch_norm", in[kX]);
  for (size_t i = kCenter; i <= kShift; ++i) require_per_channel("batch_norm", in[kX], kRoles[i], in[i]);
  return type_of(in[kX]);
}

ReduceAttrs all_but_channels(const Tensor& x) {
  Ints axes = axis_range(1, x.rank());
  axes[0] = 0;
  return {axes};
}

/// A tensor whose last axis is the channels, with an axis of one for each spatial axis of x.
Tensor aligned(const Tensor& parameter, const Tensor& x) {
  if (x.rank() == 2) return parameter;
  return reshape(parameter, parameter.shape().followed_by(Shape(static_cast<size_t>(x.rank() - 2), 1)));
}

Tensor normalize_channels(const Tensor& x, const Tensor& center, const Tensor& scale, const Tensor& shift) {
  return apply(kNormalize,
               {x, aligned(center, x), aligned(scale, x), shift ? aligned(shift, x) : zeros({}, x.dtype())});
}

Tensors input_gradient_formula(Operands in, const Attributes& /*attrs*/) {
  return {(in[4] - apply(kNormalize, in.first(4))) * in[5]};
}

/// (x, center, slope, offset, gradient, scale) to (gradient - ((x - center) * slope + offset)) * scale.
constexpr Operator kBatchNormBackward = elementwise<"batch_norm_backward", Function::kNormalizeBackward, 5>(
    kUpToFloat32, {}, input_gradient_formula);

Tensors batch_norm_gradient(const Backward& b) {
  const auto [eps, training] = b.attrs.as<BatchNormAttrs>();
  const Tensor& x = b.in[kX];
  const Tensor& g = b.grads[0];
  const ReduceAttrs others = all_but_channels(x);
  const bool fused = can_fuse_backward({x, g});
  // A second derivative must see how the statistics depend on x.
  const Tensors statistics = training && modes().grad_enabled ? apply_all(kMoments, {x}, others)
                                                              : Tensors{b.in[kCenter], b.in[kVariance]};
  const Tensor center = aligned(statistics[0], x);
  const Tensor precision = reciprocal(statistics[1] + eps);
  const Tensor inverse_deviation = sqrt(precision);
  const Tensor scale = b.in[kScale] ? inverse_deviation * b.in[kScale] : inverse_deviation;

  Tensors gradients(b.in.size());
  if (!training && b.needs[kX]) gradients[kX] = g * aligned(scale, x);
  if (!training && std::find(b.needs.begin() + 1, b.needs.end(), true) == b.needs.end()) return gradients;

  const Tensor total = apply(kSum, {g}, others);
  const Tensor dot =
      fused ? apply(kCenteredDot, {x, center, g}, others) : apply(kSum, {(x - center) * g}, others);
  if (training && b.needs[kX]) {
    const Dim count = reduced_count(x.shape(), others.axes);
    const Tensor slope = aligned(dot * precision / count, x);
    const Tensor offset = aligned(total / count, x);
    gradients[kX] =
        fused_or_decomposed(kBatchNormBackward, {x, center, slope, offset, g, aligned(scale, x)}, {})[0];
  }
  if (b.needs[kCenter]) gradients[kCenter] = -total * scale;
  if (b.needs[kVariance]) gradients[kVariance] = -0.5 * dot * scale * precision;
  if (b.needs[kScale]) gradients[kScale] = dot * inverse_deviation;
  if (b.needs[kShift]) gradients[kShift] = total;
  return gradients;
}

/// Each member of the batch gets channels of its own.
Tensors batch_norm_batch(const Batch& batch) {
  Tensors in = batch_all(batch);
  const Tensor x = transpose(in[kX], 0, 1);
  for (size_t i = kCenter; i <= kShift; ++i) {
    if (in[i]) in[i] = flatten(in[i]);
  }
  in[kX] = flatten(x, 1, 2);
  return {transpose(reshape(apply(batch.op, in, batch.attrs), x.shape()), 0, 1)};
}

/// Lays y out in the format of x. A dense x keeps its format, even if axes of size one make its strides fit
/// both.
Tensor in_norm_format(Tensor y, const Tensor& x) {
  if (!has_layout(x) || x.is_contiguous()) return in_row_major(std::move(y));
  const bool dense = (x.rank() == 4 || x.rank() == 5) && is_channels_last(x);
  return in_format(std::move(y), dense ? MemoryFormat::kChannelsLast : format_of(x));
}

void update_running(const Tensor& running, const Tensor& latest, double momentum) {
  if (running) copy_(running, running * (1 - momentum) + latest * momentum);
}

}  // namespace

constexpr Operator kBatchNorm{
    .name = "batch_norm",
    .dtypes = kFloating,
    .shape = batch_norm_shape,
    .cost = per_output<3>,
    .decompose =
        [](Operands in, const Attributes& attrs) {
          return Tensors{batch_norm_by_elements(in, attrs.as<BatchNormAttrs>().eps)};
        },
    .widens_halves = true,
    .gradient = batch_norm_gradient,
    .saves_inputs = positions(kX, kCenter, kVariance, kScale),
    .batch = batch_norm_batch};

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, bool training, double momentum, double eps) {
  require(running_mean.defined() == running_var.defined(),
          "batch_norm: give both running statistics, or neither");
  require(training || running_mean, "batch_norm: outside training it needs the running statistics");
  Tensor in[] = {widened(x), widened(running_mean), widened(running_var), widened(weight), widened(bias)};
  batch_norm_shape(in, {});
  if (!training) return in_norm_format(to(apply(kBatchNorm, in, BatchNormAttrs{eps}), x.dtype()), x);

  const ReduceAttrs others = all_but_channels(x);
  const Dim count = reduced_count(x.shape(), others.axes);
  require(count != 1, "batch_norm: training needs more than one value per channel, but the input is {}",
          x.shape());
  if (count == 0) {
    const OnDeviceOf beside(x);
    in[kCenter] = in[kVariance] = ones({x.extent(1)}, in[kX].dtype());
  } else {
    const ScopedValue no_grad(modes().grad_enabled, false);
    const Tensors moments = apply_all(kMoments, {in[kX]}, others);
    in[kCenter] = moments[0];
    in[kVariance] = moments[1];
    update_running(running_mean, moments[0], momentum);
    update_running(running_var, moments[1] * count / (count - 1), momentum);
  }
  return in_norm_format(to(apply(kBatchNorm, in, BatchNormAttrs{eps, count != 0}), x.dtype()), x);
}

Tensor batch_norm_by_elements(Operands in, double eps) {
  const Tensor x = widened(in[kX]);
  const Tensor deviation = sqrt(widened(in[kVariance]) + eps);
  const Tensor scale = in[kScale] ? widened(in[kScale]) / deviation : reciprocal(deviation);
  return to(normalize_channels(x, widened(in[kCenter]), scale, widened(in[kShift])), in[kX].dtype());
}

Tensor group_norm(const Tensor& x, int64_t num_groups, const Tensor& weight, const Tensor& bias, double eps) {
  if (is_half(x.dtype()))
    return to(group_norm(widened(x), num_groups, widened(weight), widened(bias), eps), x.dtype());
  require_channels("group_norm", x);
  require_per_channel("group_norm", x, "weight", weight);
  require_per_channel("group_norm", x, "bias", bias);
  require(num_groups > 0 && may_equal(x.extent(1) % num_groups, 0),
          "group_norm: the channels of {} do not divide into {} groups", x.shape(), num_groups);

  // Each channel's moments are measured in whatever layout x has, and then pooled within its group.
  const Shape channels = x.shape().slice(0, 2);
  const Shape groups{x.extent(0), num_groups, x.extent(1) / num_groups};
  Tensors moments = apply_all(kMoments, {x}, ReduceAttrs{axis_range(2, x.rank())});
  if (groups[2] != 1) {
    const Tensors between = apply_all(kMoments, {reshape(moments[0], groups)}, ReduceAttrs{{2}, true});
    const Tensor variance = between[1] + mean(reshape(moments[1], groups), {2}, true);
    moments = {reshape(expand(between[0], groups), channels), reshape(expand(variance, groups), channels)};
  }
  const Tensor inverse_deviation = rsqrt(moments[1] + eps);
  const Tensor scale = weight ? inverse_deviation * weight : inverse_deviation;
  return in_format(normalize_channels(x, moments[0], scale, bias), format_of(x));
}

}  // namespace ebb
