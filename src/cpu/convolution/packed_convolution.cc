#include "cpu/convolution/packed_convolution.h"

#include "cpu/convolution/convolution_methods.h"
#include "cpu/denormals.h"
#include "cpu/products/gemm.h"
#include "ops/rules.h"

namespace ebb {
namespace {

using enum PackedConvolutionAttrs::Input;

Types pack_filter_shape(Operands /*in*/, const Attributes& attrs) {
  return Type{DType::kFloat32, {kernels::filter_size(attrs.as<FilterAttrs>().describe())}};
}

void pack_filter_kernel(const Call& call) {
  kernels::pack_filter(call.attrs.as<FilterAttrs>().describe(), call.in[0].data<float>(),
                       call.out[0].data<float>(), call.scratch);
}

int64_t pack_filter_scratch(const Call& call) {
  return kernels::filter_scratch(call.attrs.as<FilterAttrs>().describe());
}

Types packed_convolution_shape(Operands in, const Attributes& attributes) {
  const auto& attrs = attributes.as<PackedConvolutionAttrs>();
  Shape shape = attrs.convolution.result_shape(in[0].shape(), attrs.weight);
  require_joinable(shape, in[kOther]);
  return Type{DType::kFloat32, std::move(shape)};
}

Cost packed_convolution_cost(const Usage& usage) {
  Cost cost = traffic(usage);
  usage.attrs.as<PackedConvolutionAttrs>().count(usage.in[0].shape(), usage.out[0].shape(),
                                                 usage.in.subspan(kBias), cost);
  return cost;
}

kernels::Convolution convolution_of(const Call& call) {
  return call.attrs.as<PackedConvolutionAttrs>().describe(call.in[0].sizes(), call.out[0].sizes());
}

int64_t packed_convolution_scratch(const Call& call) {
  return kernels::convolution_scratch(convolution_of(call));
}

void packed_convolution_kernel(const Call& call) {
  const kernels::Epilogue epilogue =
      call.attrs.as<PackedConvolutionAttrs>().epilogue(call.in[kScale], call.in[kBias], call.in[kOther]);
  kernels::convolve(convolution_of(call), call.in[0].data<float>(), call.in[1].data<float>(), epilogue,
                    call.out[0].data<float>(), *pixel_stride(call.out[0]), call.scratch);
}

}  // namespace

constexpr Operator kPackFilter{
    .name = "pack_filter",
    .dtypes = only(DType::kFloat32),
    .shape = pack_filter_shape,
    .cost = traffic,
    .kernel = {.run = pack_filter_kernel, .scratch = pack_filter_scratch, .row_major = positions(0)}};

constexpr Operator kPackedConvolution{.name = "packed_convolution",
                                      .dtypes = only(DType::kFloat32),
                                      .shape = packed_convolution_shape,
                                      .cost = packed_convolution_cost,
                                      .kernel = {.run = flushing<packed_convolution_kernel>,
                                                 .scratch = packed_convolution_scratch,
                                                 .strides = channels_last_output,
                                                 .row_major = positions(kFilter, kBias, kScale),
                                                 .channels_last = positions(kImage, kOther),
                                                 .overwrites = positions(kOther),
                                                 .writes_strided = has_even_pixels}};

kernels::Convolution FilterAttrs::describe() const {
  const Shape no_pads(strides.size(), 0);
  Ints x(weight.size(), 1);
  Ints y = x;
  x[1] = weight[1] * groups;
  y[1] = weight[0];
  if (transposed) std::swap(x, y);
  return describe_convolution({{strides, dilations, no_pads, no_pads}, groups, transposed}, x, weight, y,
                              method);
}

FilterAttrs PackedConvolutionAttrs::filter() const {
  const Window& window = convolution.window;
  return {weight, window.strides, window.dilations, convolution.groups, convolution.transposed, method};
}

bool PackedConvolutionAttrs::takes_other() const {
  return !convolution.transposed && method != kernels::ConvolutionMethod::kDepthwise;
}

kernels::Convolution PackedConvolutionAttrs::describe(IntList x, IntList y) const {
  return describe_convolution(convolution, x, weight, y, method);
}

kernels::Epilogue PackedConvolutionAttrs::epilogue(const Tensor& scale, const Tensor& bias,
                                                   const Tensor& other) const {
  return {.bias = bias ? bias.data<float>() : nullptr,
          .other = other ? other.data<float>() : nullptr,
          .other_stride = other ? other.size(1) : 0,
          .join = join,
          .activation = activation,
          .scale = scale ? scale.data<float>() : nullptr};
}

void PackedConvolutionAttrs::count(const Shape& x, const Shape& y, Operands epilogue_operands,
                                   Cost& cost) const {
  const Dim macs = convolution.macs(x, weight, y);
  if (const int64_t tile = kernels::winograd_tile(method)) {
    const Dim tiles = y[0] * ceil_div(y[2], Dim(tile)) * ceil_div(y[3], Dim(tile));
    cost.flops_saved += 2 * macs - tiles * (2 * kernels::winograd_points(tile)) * weight[0] * weight[1];
  } else if (method == kernels::ConvolutionMethod::kPaired) {
    cost.flops_saved += y.numel() * 2 * kernels::steps_saved_by_pairs(weight[1]);
  } else if (method == kernels::ConvolutionMethod::kWinogradLine && x.is_static() && y.is_static() &&
             convolution.window.pads_before.is_static()) {
    if (const kernels::LineCut cut(describe(x.values(), y.values()).geometry); cut.pays()) {
      const Dim products = Dim(cut.grid().outputs()) * kernels::LineCut::kPoints * cut.segments();
      cost.flops_saved += 2 * (macs - products * weight[0] * weight[1]);
    }
  }

  int64_t steps = activation.kind != kernels::Activation::kNone ? 1 : 0;
  for (const Tensor& operand : epilogue_operands) steps += operand ? 1 : 0;
  cost.macs += macs;
  cost.flops += 2 * macs + y.numel() * steps;
}

void require_joinable(const Shape& result, const Tensor& other) {
  if (other && !may_equal(other.shape(), result))
    fail("convolution: cannot join its result {} with {}", result, other.shape());
}

std::optional<int64_t> pixel_stride(const Tensor& y) {
  if (y.size(1) > 1 && y.stride(1) != 1) return std::nullopt;
  std::optional<int64_t> stride;
  int64_t pixels = 1;
  for (int64_t axis = y.rank() - 1; axis >= 0; --axis) {
    if (axis == 1 || y.size(axis) == 1) continue;
    if (!stride) stride = y.stride(axis);
    if (y.stride(axis) != *stride * pixels) return std::nullopt;
    pixels *= y.size(axis);
  }
  return stride.value_or(y.size(1));
}

bool has_even_pixels(const Call& call) { return pixel_stride(call.out[0]).has_value(); }

}  // namespace ebb
