#include "ops/sequence/ctc.h"

#include "ebb/ops/elementwise.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/reduction.h"
#include "ebb/ops/view.h"
#include "ops/device.h"
#include "ops/movement/creation.h"
#include "ops/rules.h"

namespace ebb {
namespace {

Types ctc_shape(Operands in, const Attributes& attrs) {
  const Tensor& log_probs = in[0];
  require(log_probs.rank() == 3, "ctc_loss: expected [steps,batch,classes], found {}", log_probs.shape());
  const Shape batch{log_probs.extent(1)};
  require(in[1].rank() == 2 && may_equal(in[1].extent(0), batch[0]) && may_equal(in[2].shape(), batch) &&
              may_equal(in[3].shape(), batch),
          "ctc_loss: targets {}, input_lengths {} and target_lengths {} do not fit a batch of {}",
          in[1].shape(), in[2].shape(), in[3].shape(), batch[0]);
  for (const Tensor& x : in.subspan(1)) {
    require(x.dtype() == DType::kInt64, "ctc_loss: expected integer targets and lengths, found {}",
            x.dtype());
  }
  const int64_t blank = attrs.as<CtcAttrs>().blank;
  require(blank >= 0 && !known_less_equal(log_probs.extent(2), blank),
          "ctc_loss: blank {} is outside the {} classes", blank, log_probs.extent(2));
  return {Type{log_probs.dtype(), batch}, type_of(log_probs)};
}

Cost ctc_cost(const Usage& usage) {
  Cost cost = traffic(usage);
  cost.flops = 20 * usage.in[0].extent(0) * usage.in[0].extent(1) * (2 * usage.in[1].extent(1) + 1);
  cost.is_bound = true;
  return cost;
}

Tensors ctc_gradient(const Backward& backward) {
  require(!backward.grads[1], "ctc_loss: there is no second derivative");
  return {backward.out[1] * unsqueeze(backward.grads[0], 1), {}, {}, {}};
}

// Sequences are independent, so the mapped axis merges with their own batch.
Tensors ctc_batch(const Batch& batch) {
  Tensors in = batch_all(batch);
  const Shape by_step = transpose(in[0], 0, 1).shape();
  in[0] = flatten(transpose(in[0], 0, 1), 1, 2);
  for (size_t i = 1; i < in.size(); ++i) in[i] = flatten(in[i], 0, 1);
  const Tensors out = apply_all(batch.op, in, batch.attrs);
  return {reshape(out[0], by_step.slice(1, 3)), transpose(reshape(out[1], by_step), 0, 1)};
}

// Turns targets that are laid end to end into a matrix with one row for each.
Tensor pad_targets(const Tensor& targets, const Tensor& lengths) {
  if (lengths.shape().numel() == 0) return reshape(targets, {0, 0});
  const Dim total = read_sizes(sum(lengths))[0];
  require(may_equal(total, targets.extent(0)),
          "ctc_loss: the target lengths add up to {}, but there are {} targets", total, targets.extent(0));
  const Dim longest = read_sizes(clamp(amax(lengths), 0, total))[0];
  const Tensor starts = unsqueeze(cumsum(lengths, 0) - lengths, 1);
  const OnDeviceOf beside(lengths);
  return index_select(targets, 0, clamp(starts + arange(0, longest), 0, total - 1));
}

Tensor as_int64(const Tensor& x) { return is_integer(x.dtype()) ? to(x, DType::kInt64) : x; }

}  // namespace

/// Connectionist temporal classification. Outputs: each sequence's loss, and its gradient, which the same
/// forward and backward sweeps give. As in PyTorch, that is the derivative with respect to the logits before
/// a `log_softmax`, which passes it back unchanged. There is no second derivative.
constexpr Operator kCtc{.name = "ctc",
                        .dtypes = kFloating,
                        .shape = ctc_shape,
                        .cost = ctc_cost,
                        .widens_halves = true,
                        .gradient = ctc_gradient,
                        .saves_outputs = positions(1),
                        .batch = ctc_batch};

Tensor ctc(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
           const Tensor& target_lengths, const CtcAttrs& attrs) {
  const Tensor lengths = as_int64(target_lengths);
  const Tensor rows = targets.rank() == 1 ? pad_targets(targets, lengths) : targets;
  return apply(kCtc, {log_probs, as_int64(rows), as_int64(input_lengths), lengths}, attrs);
}

}  // namespace ebb
