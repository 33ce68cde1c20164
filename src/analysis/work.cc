#include "analysis/work.h"

#include "analysis/device_machine.h"
#include "cpu/convolution/byte_convolution.h"
#include "cpu/convolution/packed_convolution.h"
#include "cpu/convolution/winograd_filter.h"
#include "cpu/costs.h"
#include "cpu/products/gated_linear.h"
#include "cpu/products/integer_linear.h"
#include "cpu/products/micro/micro_kernel.h"
#include "cpu/products/micro/narrow_sums.h"
#include "cpu/sequence/recurrent_op.h"
#include "ops/movement/copy.h"
#include "ops/products/attention.h"
#include "ops/products/integer_products.h"
#include "ops/products/span_attention.h"
#include "runtime/plan/arena.h"

namespace ebb {
namespace {

/// True for a weight or constant, and for a view of one.
bool is_weight(Tensor x) {
  while (producer(x) && !producer(x)->constant && producer(x)->op->view) x = producer(x)->inputs[0];
  return x && is_constant(x);
}

double number(const Dim& count) { return static_cast<double>(count.value()); }

double arithmetic_seconds(const Work& work, const Setting& setting) {
  return work.flops / setting.machine.flops_per_second(setting.threads);
}

double weight_seconds(const Work& work, const Setting& setting) {
  return work.weight_bytes / setting.machine.bytes_per_second(setting.working_set, setting.threads);
}

double activation_seconds(const Work& work, const Setting& setting) {
  return work.other_bytes / setting.machine.bytes_per_second(work.other_bytes, setting.threads);
}

// The micro-kernel that sets the pace of the operator's multiply-adds, or null if that is the pace of
// float32.
const kernels::MicroKernel* pacing_kernel(const Operator& op, const Attributes& attrs) {
  if (&op == &kIntegerLinear) return &kernels::micro_kernel(kernels::Arithmetic::kBytes);
  if (const auto* own = attrs.find<IntegerConvolutionAttrs>()) {
    return own->method == kernels::ConvolutionMethod::kDepthwise
               ? nullptr
               : &kernels::micro_kernel(kernels::Arithmetic::kBytes);
  }
  const auto* gated = attrs.find<GatedLinearAttrs>();
  if (const auto* linear = gated ? &gated->linear : attrs.find<FusedLinearAttrs>()) {
    // The cost rule has already counted what pairs save.
    return linear->packing == kernels::Packing::kPaired ? nullptr : &kernels::kernel_for(linear->packing);
  }
  const auto* convolution = attrs.find<PackedConvolutionAttrs>();
  const bool rounds = convolution && convolution->method == kernels::ConvolutionMethod::kBFloat16;
  return rounds ? &kernels::micro_kernel(kernels::Arithmetic::kBFloat16) : nullptr;
}

// How many times as fast as in float32 the operator's multiply-adds are.
double speedup(const Operator& op, const Attributes& attrs) {
  if (const kernels::MicroKernel* kernel = pacing_kernel(op, attrs)) return kernel->speedup;
  return attrs.find<IntegerConvolutionAttrs>() ? 0.5 : 1;  // Depthwise bytes are widened.
}

// The constants here are fitted to profiles of real models; bench/prediction.py shows how well.
double usual_efficiency(const Cost& cost, const kernels::MicroKernel* kernel) {
  if (cost.macs == 0) return 0.2;
  // Only this one is an estimate. AMX, whose registers `enter` configures, waits for loads and epilogues.
  if (kernel && kernel->enter) return 0.55;
  return cost.flops_saved == 0 ? 0.9 : 0.75;  // Skipped multiplications are paid for with additions.
}

// After a ReLU about half of an image is zero. Direct convolution skips zeros, at some cost for finding them.
double share_left_by_zeros(const Step& step) {
  const auto* own = step.attrs.find<PackedConvolutionAttrs>();
  if (!own || own->method != kernels::ConvolutionMethod::kDirect ||
      !kernels::may_skip_zeros(own->weight[0], own->weight[1]))
    return 1;
  const Node* source = producer(step.node->inputs[0]);
  const auto* before = source ? source->attrs.find<PackedConvolutionAttrs>() : nullptr;
  return before && before->activation.kind == kernels::Activation::kRelu ? 0.75 : 1;
}

// A loaded matrix tells by its first panel. Other weights are guessed at: dynamic quantisers usually leave
// them small enough, and static ones do not.
bool takes_narrow_sums(const Node& node, const kernels::MicroKernel& kernel) {
  const auto* linear = node.attrs.find<FusedLinearAttrs>();
  const Value* matrix = value_of(node.inputs[FusedLinear::kMatrix]);
  if (linear && matrix && matrix->weight && matrix->weight.numel() > 0 && is_placed(matrix->weight)) {
    return kernels::suits_narrow_sums(
        {.depth = linear->depth, .b = matrix->weight.bytes(), .b_stride = kernel.panel_width});
  }
  const Node* source = producer(node.inputs[0]);
  while (source && source->op->view) source = producer(source->inputs[0]);
  const auto* convolution = node.attrs.find<IntegerConvolutionAttrs>();
  return source && source->is(kQuantizeDynamically) &&
         (!convolution || convolution->method == kernels::ConvolutionMethod::kDirect);
}

// Without a dot instruction, the pace of bytes is that of narrow sums, which not all weights allow.
double slowdown_by_widening(const Step& step) {
  constexpr double kWidenedSpeedup = 1.5;
  const kernels::MicroKernel* kernel = pacing_kernel(*step.op, step.attrs);
  if (!kernel || kernel != kernels::widened_bytes_kernel() || !step.node || !step.node->is(*step.op))
    return 1;
  return takes_narrow_sums(*step.node, *kernel) ? 1 : kernel->speedup / kWidenedSpeedup;
}

double slowdown_of_convolution(const PackedConvolutionAttrs& attrs) {
  const int64_t outputs =
      attrs.convolution.transposed ? attrs.weight[1] : attrs.weight[0] / attrs.convolution.groups;
  // The fewer the channels, the more of the time goes to transforms.
  if (kernels::winograd_tile(attrs.method) > 0)
    return 1 + 8 / static_cast<double>(std::min(outputs, attrs.weight[1]));
  if (attrs.method != kernels::ConvolutionMethod::kDirect || outputs == 0) return 1;
  if (outputs <= costs::kFewOutputChannels) return 3.5;  // Each sum is added up across its lanes.
  // Lanes without a column are idle, and a tile of one vector waits for its loads.
  const int64_t lanes = kernels::panel_lanes();
  return static_cast<double>(round_up(outputs, lanes)) / static_cast<double>(outputs) *
         (outputs <= lanes ? 1.3 : 1);
}

// How many times as long as a large product's the step's arithmetic takes, for its shape.
double slowdown_by_shape(const Step& step) {
  if (const auto* own = step.attrs.find<PackedConvolutionAttrs>()) return slowdown_of_convolution(*own);
  if (const auto* own = step.attrs.find<IntegerConvolutionAttrs>())
    return own->method == kernels::ConvolutionMethod::kDepthwise ? 1.8 : 1;
  const auto size = [&](int64_t axis) {
    return static_cast<double>(std::max<int64_t>(step.call().in[0].size(axis), 1));
  };
  // The softmax takes as long as so many elements of a head.
  if (step.op == &kAttention || step.op == &kSpanAttention) return 1 + 10 / size(-1);
  // Each step reads all the weights again, for only as many rows as the batch has.
  return step.op == &kPackedRecurrent ? 1 + 1.8 / size(1) : 1;
}

// A cost rule counts a fused activation as one operation, but those with an exponential take far longer.
double activation_flops(const Step& step) {
  constexpr double kFlopsForEachElement = 45;
  using enum kernels::Activation::Kind;
  kernels::Activation::Kind kind = kNone;
  if (const auto* own = step.attrs.find<PackedConvolutionAttrs>()) kind = own->activation.kind;
  if (const auto* own = step.attrs.find<FusedLinearAttrs>()) kind = own->activation.kind;
  const bool is_costly =
      kind == kSigmoid || kind == kTanh || kind == kGelu || kind == kGeluTanh || kind == kSilu;
  return is_costly ? kFlopsForEachElement * static_cast<double>(step.call().out[0].numel()) : 0;
}

double usual_seconds(const Work& work, const Setting& setting) {
  constexpr double kSetUp = 25;       // A kernel's fixed cost, in calls of the smallest one.
  constexpr double kUnhidden = 0.45;  // Weights are fetched during the arithmetic, but only in part.
  constexpr double kMoving = 2;  // Bandwidth is measured on reads in order. Kernels also write, and jump.
  const double arithmetic = arithmetic_seconds(work, setting) / work.efficiency;
  const double weights = weight_seconds(work, setting);
  return kSetUp * setting.machine.call_seconds + std::max(arithmetic, weights) +
         kUnhidden * std::min(arithmetic, weights) + kMoving * activation_seconds(work, setting);
}

// Threads share a step only if that repays waking them. The steps of a wave run side by side instead.
double usual_seconds(const Step& step, const Work& work, const Setting& setting) {
  constexpr double kSharing = 4e-6;  // To wake the threads, bring them their operands, and wait for the last.
  const double shared = usual_seconds(work, setting);
  if (setting.threads == 1 || step.wave > 0) return shared;
  const double alone = usual_seconds(work, {setting.machine, 1, setting.working_set});
  const bool is_serial = step.op == &kPackedRecurrent &&
                         !shares_recurrent_step(step.in[0].size(1), step.out[1].size(1), step.in[0].size(2));
  return is_serial ? alone : std::min(alone, shared + kSharing);
}

}  // namespace

Cost cost_of_call(const Node* node, const Call& call) {
  SmallVector<bool, 8> weights(call.in.size());
  if (node && node->is(call.op) && node->inputs.size() == weights.size()) {
    std::ranges::transform(node->inputs, weights.begin(), is_weight);
  }
  return call.op.cost({call.in, call.out, call.attrs, weights});
}

Cost cost_of(const Step& step) { return cost_of_call(step.node, step.call()); }

Counts counts_of(const Cost& cost) {
  return {cost.macs, cost.flops, cost.bytes_read, cost.bytes_written, cost.params_bytes, cost.is_bound};
}

Counts& operator+=(Counts& total, const Counts& part) {
  for (const auto& [name, field] : kCountFields) {
    total.*field =
        total.*field && part.*field ? std::optional(*(total.*field) + *(part.*field)) : std::nullopt;
  }
  total.is_bound |= part.is_bound;
  return total;
}

Work::Work(const Operator& op, const Attributes& attrs, const Cost& cost)
    : flops(number(cost.flops) - 2 * number(cost.macs) +
            (2 * number(cost.macs) - number(cost.flops_saved)) / speedup(op, attrs)),
      // A lookup reads less than its table.
      weight_bytes(std::min(number(cost.params_bytes), number(cost.bytes_read))),
      other_bytes(number(cost.bytes_read) + number(cost.bytes_written) - weight_bytes),
      efficiency(usual_efficiency(cost, pacing_kernel(op, attrs))) {}

double attainable_seconds(const Work& work, const Setting& setting) {
  return std::max(arithmetic_seconds(work, setting),
                  weight_seconds(work, setting) + activation_seconds(work, setting));
}

void predict(CostReport& report, const Plan& plan, int threads) {
  const Machine machine = machine_behind(*plan.backend);
  const bool is_on_device = plan.backend->device() != nullptr;
  Setting setting{machine, is_on_device ? 1 : threads, static_cast<double>(plan.arena_bytes)};
  std::vector<Work> works;
  Dim copied;
  for (const Step& step : plan.steps) {
    const Cost cost = cost_of(step);
    setting.working_set += works.emplace_back(*step.op, step.attrs, cost).weight_bytes;
    works.back().flops = works.back().flops * share_left_by_zeros(step) * slowdown_by_widening(step) *
                             slowdown_by_shape(step) +
                         activation_flops(step);
    if (step.op == &kCopy && !(step.node && step.node->is(kCopy))) copied += cost.bytes_written;
  }
  report.copied_bytes = copied.value();
  report.predicted_seconds = setting.machine.call_seconds;
  for (size_t i = 0; i < works.size(); ++i) {
    // The usual losses are known only for the CPU's kernels.
    *report.predicted_seconds += is_on_device ? machine.call_seconds + attainable_seconds(works[i], setting)
                                              : usual_seconds(plan.steps[i], works[i], setting);
  }
}

}  // namespace ebb
