#include "cuda/convolution/convolution_op.h"

#include "cuda/convolution/engines.h"
#include "cuda/elementwise/elementwise_op.h"
#include "cuda/movement/copy.h"
#include "cuda/products/product_op.h"
#include "cuda/spatial/window.h"

namespace ebb::cuda {
namespace {

bool is_pointwise(const Convolution& c) {
  return c.groups == 1 && std::ranges::all_of(c.sweep.axes, [](const SweepAxis& axis) {
           return axis.taps == 1 && axis.stride.value() == 1 && axis.pad_before == 0 &&
                  axis.input.value() == axis.output.value();
         });
}

/// A channels-last tensor as [pixels, channels], or as the transpose of that.
Tensor by_pixels(const Tensor& x, bool transposed = false) {
  const int64_t channels = x.size(1), pixels = x.numel() / channels;
  return transposed ? make_view(x, {channels, pixels}, {{1, channels}})
                    : make_view(x, {pixels, channels}, {});
}

/// Computes one of three channels-last tensors: by a product if the convolution is pointwise, by our own
/// kernels if it is depthwise, and otherwise by cuDNN.
class Convolver {
 public:
  Convolver(const ConvolutionAttrs& attrs, Convolution::Unknown unknown, Tensor input, Tensor weight,
            Tensor output, bool may_round, Scratch& scratch)
      : input_(std::move(input)),
        weight_(std::move(weight)),
        output_(std::move(output)),
        may_round_(may_round) {
    Convolution& c = direct_.convolution;
    c = {unknown,
         input_.dtype(),
         sweep_of(attrs.window, input_.sizes(), IntList(weight_.sizes()).subspan(2), output_.sizes()),
         attrs.groups,
         weight_.size(1),
         weight_.size(0) / attrs.groups};
    if (has_no_terms()) return;
    if (is_pointwise(c)) {
      product_.emplace(as_product(scratch));
      return;
    }
    if (unknown == Convolution::kWeight) {
      direct_.split = Split(weight_.numel(), c.sweep.pixels(Sweep::kOutput), /*side_by_side=*/true);
      direct_.partials = scratch.take(direct_.split.scratch_bytes());
    }
    if (c.groups == 1 || c.inputs > 1) workspace_bytes_ = engine_workspace(c, may_round);
    workspace_ = scratch.take(workspace_bytes_.value_or(0));
  }

  void run(const Tensor& bias) {
    if (product_) return product_->run(bias);
    const Convolution& c = direct_.convolution;
    const Tensor& result = c.unknown == Convolution::kOutput  ? output_
                           : c.unknown == Convolution::kInput ? input_
                                                              : weight_;
    direct_.arrays = {input_.bytes(), weight_.bytes(), output_.bytes()};
    if (has_no_terms()) {
      fill_with_zeros(result);
    } else if (!workspace_bytes_ ||
               !try_to_convolve(c, may_round_, direct_.arrays, workspace_, *workspace_bytes_)) {
      cuda::run(direct_);
    }
    if (bias) compute(Function::kAdd, {by_pixels(result), bias}, by_pixels(result));
  }

 private:
  bool has_no_terms() const { return input_.numel() == 0 || weight_.numel() == 0 || output_.numel() == 0; }

  Product as_product(Scratch& scratch) const {
    const Precision precision = may_round_ ? Precision::kTensorFloat32 : Precision::kFloat32;
    switch (direct_.convolution.unknown) {
      case Convolution::kOutput:
        return {by_pixels(input_), by_pixels(weight_, true), by_pixels(output_), precision, scratch};
      case Convolution::kInput:
        return {by_pixels(output_), by_pixels(weight_), by_pixels(input_), precision, scratch};
      default: return {by_pixels(output_, true), by_pixels(input_), by_pixels(weight_), precision, scratch};
    }
  }

  Tensor input_, weight_, output_;
  bool may_round_;
  DirectConvolution direct_{};
  std::optional<Product> product_;
  std::optional<int64_t> workspace_bytes_;  ///< Set if cuDNN has an engine.
  std::byte* workspace_ = nullptr;
};

struct ConvolutionJob : Convolver {
  ConvolutionJob(const Call& call, Scratch& scratch)
      : ConvolutionJob(call, call.attrs.as<ConvolutionAttrs>(), scratch) {}
  ConvolutionJob(const Call& call, const ConvolutionAttrs& attrs, Scratch& scratch)
      : Convolver(attrs, attrs.transposed ? Convolution::kInput : Convolution::kOutput,
                  attrs.transposed ? call.out[0] : call.in[0], call.in[1],
                  attrs.transposed ? call.in[0] : call.out[0], &call.op == &kRoundedConvolution, scratch) {}

  void run(const Call& call) { Convolver::run(call.in[2]); }
};

/// The gradient is computed channels-last, and delivered row-major like most weights.
class WeightGradientJob {
 public:
  WeightGradientJob(const Call& call, Scratch& scratch)
      : gradient_(is_channels_last(call.out[0])
                      ? call.out[0]
                      : scratch.take_tensor(call.out[0].dtype(), call.out[0].sizes(),
                                            channels_last_strides(call.out[0].sizes()))),
        convolver_(call.attrs.as<WeightGradientAttrs>().convolution, Convolution::kWeight, call.in[0],
                   gradient_, call.in[1], /*may_round=*/false, scratch) {}

  void run(const Call& call) {
    convolver_.run({});
    copy_unless_same(gradient_, call.out[0]);
  }

 private:
  Tensor gradient_;
  Convolver convolver_;
};

constexpr Kernel kConvolutionKernel = with_scratch<ConvolutionJob>(
    {.strides = channels_last_output, .row_major = positions(2), .channels_last = positions(0, 1)});

constexpr NamedKernel kConvolutionKernels[] = {
    {"convolution", kConvolutionKernel},
    {"rounded_convolution", kConvolutionKernel},
    {"convolution_weight_gradient", with_scratch<WeightGradientJob>({.channels_last = positions(0, 1)})},
};

}  // namespace

constexpr Operator kRoundedConvolution{
    .name = "rounded_convolution",
    .shape = [](Operands in, const Attributes& attrs) { return kConvolution.shape(in, attrs); },
    .cost = [](const Usage& usage) { return kConvolution.cost(usage); }};

KernelTable convolution_kernels() { return kConvolutionKernels; }

}  // namespace ebb::cuda
