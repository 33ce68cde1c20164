#include "core/sizes/symbolic.h"
#include "ebb/nn/functional.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/reduction.h"
#include "ebb/ops/view.h"
#include "ops/device.h"
#include "ops/eager_layout.h"
#include "ops/rules.h"
#include "ops/sequence/ctc.h"

namespace ebb::nn::functional {
namespace {

/// Class labels as an int64 index. A label outside [0, classes) is an error. In a trace the values are
/// unknown, so the operator that uses the index must raise it. That would count a negative label from the
/// end, so negative labels are first moved out of its range.
Tensor checked_labels(std::string_view op, const Tensor& labels, const Dim& classes) {
  require(is_integer(labels.dtype()), "{}: expected integer indices, found {}", op, labels.dtype());
  Tensor index = to(labels, DType::kInt64);
  if (!index.has_data() || !classes.is_static()) return where(lt(index, 0), index - classes, index);
  for (const int64_t label : index.to_vector<int64_t>()) {
    require(label >= 0 && label < classes.value(), "{}: index {} is outside [0, {})", op, label, classes);
  }
  return index;
}

Tensor reduce(std::string_view op, const Tensor& losses, std::string_view reduction) {
  if (reduction == "mean") return mean(losses);
  if (reduction == "sum") return sum(losses);
  if (reduction != "none") fail("{}: reduction {} is not mean, sum or none", op, quote(reduction));
  return losses;
}

void require_same_shape(std::string_view op, const Tensor& x, const Tensor& target) {
  require(may_equal(x.shape(), target.shape()), "{}: the input has shape {} but the target {}", op, x.shape(),
          target.shape());
}

Tensor difference(std::string_view op, const Tensor& x, const Tensor& target) {
  require_same_shape(op, x, target);
  return x - target;
}

// A weight may broadcast against the losses, but not enlarge them.
Tensor weighted(std::string_view op, const Tensor& losses, const Tensor& weight) {
  if (!weight) return losses;
  require(may_equal(broadcast_shapes(op, losses.shape(), weight.shape()), losses.shape()),
          "{}: a weight of shape {} does not fit an input of shape {}", op, weight.shape(), losses.shape());
  return losses * weight;
}

int64_t class_axis(std::string_view op, const Tensor& scores, const Tensor& weight) {
  require(scores.rank() >= 1 && is_floating(scores.dtype()),
          "{}: expected floating scores by class, found {}{}", op, scores.dtype(), scores.shape());
  const int64_t axis = scores.rank() == 1 ? 0 : 1;
  if (weight && !may_equal(weight.shape(), Shape{scores.extent(axis)})) {
    fail("{}: expected {} class weights, found shape {}", op, scores.extent(axis), weight.shape());
  }
  return axis;
}

Tensor weighted_by_class(const Tensor& scores, int64_t axis, const Tensor& weight) {
  if (!weight) return scores;
  return scores *
         reshape(weight, Shape(static_cast<size_t>(scores.rank() - axis), 1).with(0, weight.extent(0)));
}

Tensor label_loss(std::string_view op, const Tensor& log_probs, const Tensor& target, const Tensor& weight,
                  int64_t ignore_index, std::string_view reduction, double smoothing) {
  const int64_t axis = class_axis(op, log_probs, weight);
  const Shape expected = log_probs.shape().without(axis);
  require(may_equal(target.shape(), expected), "{}: scores of shape {} need labels of shape {}, found {}", op,
          log_probs.shape(), expected, target.shape());
  require(is_integer(target.dtype()), "{}: expected integer labels, found {}", op, target.dtype());
  const Tensor wide = to(target, DType::kInt64);
  const Tensor counted = ne(wide, ignore_index);
  const Tensor labels = checked_labels(op, where(counted, wide, 0), log_probs.extent(axis));
  const Tensor scores = weighted_by_class(log_probs, axis, weight);
  Tensor gains = squeeze(gather(scores, axis, unsqueeze(labels, axis)), {axis});
  if (smoothing > 0) gains = (1 - smoothing) * gains + smoothing * mean(scores, {axis});
  const Tensor losses = in_row_major(where(counted, -gains, 0));
  if (reduction != "mean") return reduce(op, losses, reduction);
  // The mean is taken in float32, since a half type cannot count many labels exactly.
  const DType exact = is_half(losses.dtype()) ? DType::kFloat32 : losses.dtype();
  const Tensor shares = weight ? where(counted, index_select(weight, 0, labels), 0) : counted;
  return to(sum(to(losses, exact)) / sum(to(shares, exact)), losses.dtype());
}

// Quadratic within `width` of zero, and of slope `width` beyond.
Tensor huber(const Tensor& error, double width) {
  const Tensor inner = clamp(error, -width, width);
  return inner * (error - 0.5 * inner);
}

// A logarithm of at least -100. Below 1e-12 the slope is that at 1e-12, so that a saturated input still
// learns.
Tensor bounded_log(const Tensor& x) {
  constexpr double kFloor = 1e-12;
  const Tensor fixed = x.detach();
  return where(lt(x, kFloor), clamp(log(fixed), -100) + (x - fixed) / kFloor, log(clamp(x, kFloor)));
}

}  // namespace

Tensor one_hot(const Tensor& labels, int64_t num_classes) {
  if (num_classes == -1) num_classes = (amax(labels).item<int64_t>() + Dim(1)).value();
  const Tensor index = unsqueeze(checked_labels("one_hot", labels, num_classes), -1);
  const OnDeviceOf beside(labels);
  const Tensor blank = zeros(index.shape().with(labels.rank(), num_classes), DType::kInt64);
  return scatter(blank, -1, index, ones(index.shape(), DType::kInt64));
}

Tensor nll_loss(const Tensor& log_probs, const Tensor& target, const Tensor& weight, int64_t ignore_index,
                std::string_view reduction) {
  return label_loss("nll_loss", log_probs, target, weight, ignore_index, reduction, 0);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target, const Tensor& weight, int64_t ignore_index,
                     std::string_view reduction, double label_smoothing) {
  constexpr std::string_view kName = "cross_entropy";
  require(label_smoothing >= 0 && label_smoothing <= 1, "{}: expected label_smoothing in [0, 1], found {}",
          kName, label_smoothing);
  const int64_t axis = class_axis(kName, logits, weight);
  const Tensor log_probs = log_softmax(logits, axis);
  if (!is_floating(target.dtype())) {
    return label_loss(kName, log_probs, target, weight, ignore_index, reduction, label_smoothing);
  }
  require(may_equal(logits.shape(), target.shape()),
          "{}: a floating target holds probabilities, so it needs shape {}, found {}", kName, logits.shape(),
          target.shape());
  require(ignore_index < 0, "{}: ignore_index does not apply to probabilities", kName);
  const Tensor scores = weighted_by_class(log_probs, axis, weight);
  Tensor gains = sum(scores * target, {axis});
  if (label_smoothing > 0) gains = (1 - label_smoothing) * gains + label_smoothing * mean(scores, {axis});
  return reduce(kName, -gains, reduction);
}

Tensor mse_loss(const Tensor& x, const Tensor& target, std::string_view reduction) {
  return reduce("mse_loss", square(difference("mse_loss", x, target)), reduction);
}

Tensor l1_loss(const Tensor& x, const Tensor& target, std::string_view reduction) {
  return reduce("l1_loss", abs(difference("l1_loss", x, target)), reduction);
}

Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, std::string_view reduction, double beta) {
  require(beta >= 0, "smooth_l1_loss: expected a beta of at least 0, found {}", beta);
  const Tensor error = difference("smooth_l1_loss", x, target);
  return reduce("smooth_l1_loss", beta == 0 ? abs(error) : huber(error, beta) / beta, reduction);
}

Tensor huber_loss(const Tensor& x, const Tensor& target, std::string_view reduction, double delta) {
  require(delta > 0, "huber_loss: expected a positive delta, found {}", delta);
  return reduce("huber_loss", huber(difference("huber_loss", x, target), delta), reduction);
}

Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, const Tensor& weight,
                            std::string_view reduction) {
  constexpr std::string_view kName = "binary_cross_entropy";
  require_same_shape(kName, x, target);
  for (const Tensor& probabilities : {x, target}) {
    const Tensor valid = all(logical_and(ge(probabilities, 0), le(probabilities, 1)));
    require(!valid.has_data() || valid.item<bool>(), "{}: every element of the {} must be in [0, 1]", kName,
            probabilities.is_same(x) ? "input" : "target");
  }
  const Tensor p = is_half(x.dtype()) ? to(x, DType::kFloat32) : x;
  const Tensor losses = (target - 1) * bounded_log(1 - p) - target * bounded_log(p);
  return to(reduce(kName, weighted(kName, losses, weight), reduction), x.dtype());
}

Tensor binary_cross_entropy_with_logits(const Tensor& x, const Tensor& target, const Tensor& weight,
                                        std::string_view reduction, const Tensor& pos_weight) {
  constexpr std::string_view kName = "binary_cross_entropy_with_logits";
  require_same_shape(kName, x, target);
  const Tensor losses = (target - 1) * log_sigmoid(-x) - weighted(kName, target, pos_weight) * log_sigmoid(x);
  return reduce(kName, weighted(kName, losses, weight), reduction);
}

Tensor kl_div(const Tensor& log_probs, const Tensor& target, std::string_view reduction, bool log_target) {
  require_same_shape("kl_div", log_probs, target);
  const Tensor losses = log_target ? exp(target) * (target - log_probs)
                                   : target * (log(where(eq(target, 0), 1, target)) - log_probs);
  if (reduction != "batchmean") return reduce("kl_div", losses, reduction);
  return losses.rank() == 0 ? losses : sum(losses) / losses.extent(0);
}

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, int64_t blank, std::string_view reduction, bool zero_infinity) {
  const bool batched = log_probs.rank() != 2;
  const Tensor lengths = flatten(target_lengths);
  Tensor losses =
      ctc(batched ? log_probs : unsqueeze(log_probs, 1), batched ? targets : reshape(targets, {1, -1}),
          flatten(input_lengths), lengths, {blank, zero_infinity});
  if (reduction == "mean") losses = losses / clamp(lengths, 1);
  return reduce("ctc_loss", batched ? losses : squeeze(losses, {0}), reduction);
}

}  // namespace ebb::nn::functional
