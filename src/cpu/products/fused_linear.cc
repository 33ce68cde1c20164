#include "cpu/products/fused_linear.h"

#include "cpu/denormals.h"
#include "cpu/products/integer_linear.h"
#include "cpu/products/stacked_product.h"
#include "ops/rules.h"

namespace ebb {
namespace {

Types pack_shape(Operands in, const Attributes& attrs) {
  const int64_t depth = kernels::packed_depth(in[0].size(0), attrs.as<PackAttrs>().packing);
  return Type{DType::kFloat32, {depth, kernels::packed_size(1, in[0].size(1))}};
}

void pack_kernel(const Call& call) {
  const Tensor& matrix = call.in[0];
  kernels::pack_matrix({matrix.data<float>(), matrix.stride(0), matrix.stride(1)}, matrix.size(0),
                       matrix.size(1), call.attrs.as<PackAttrs>().packing, call.out[0].data<float>());
}

constexpr size_t kAddend = FusedLinear::kAddend;

constexpr size_t kLateOperand = FusedLinear::kLateOperand;

const Tensor& other_of(Operands in) { return in[kAddend] ? in[kAddend] : in[kLateOperand]; }

Types fused_linear_shape(Operands in, const Attributes& attrs) {
  Type result{in[0].dtype(), linear_result_shape(in[0], in[2], attrs.as<FusedLinearAttrs>())};
  if (const Tensor& other = other_of(in)) {
    require(may_equal(other.shape(), result.shape), "linear: cannot combine a result of {} with {}",
            result.shape, other.shape());
  }
  return result;
}

Cost fused_linear_cost(const Usage& usage) {
  const auto& attrs = usage.attrs.as<FusedLinearAttrs>();
  Cost cost = product_cost(usage);
  if (attrs.activation.kind != kernels::Activation::kNone) cost.flops += usage.out[0].shape().numel();
  cost.flops_saved = flops_saved_by_pairs(usage.in[0], attrs);
  return cost;
}

StackedProduct fused_product(const Call& call) {
  const auto& attrs = call.attrs.as<FusedLinearAttrs>();
  return {call.in[0], call.in[1], StackedProduct::Right::kPlain, call.out[0], attrs.packing, attrs.blocks};
}

bool has_even_rows(const Call& call) {
  const Tensor& out = call.out[0];
  return out.rank() == 2 && out.stride(1) == 1;
}

void fused_linear_kernel(const Call& call) {
  const auto& attrs = call.attrs.as<FusedLinearAttrs>();
  const Tensor& other = other_of(call.in);
  const Tensor& scale = call.in[FusedLinear::kScale];
  const kernels::Epilogue epilogue{.other = other ? other.data<float>() : nullptr,
                                   .other_stride = attrs.columns,
                                   .join = attrs.join,
                                   .activation = attrs.activation,
                                   .scale = scale ? scale.data<float>() : nullptr};
  fused_product(call).run(call.in[2], epilogue, call.scratch);
}

}  // namespace

constexpr Operator kPackMatrix{.name = "pack_matrix",
                               .dtypes = only(DType::kFloat32),
                               .shape = pack_shape,
                               .cost = traffic,
                               .kernel = {.run = pack_kernel}};

constexpr Operator kFusedLinear{
    .name = "fused_linear",
    .dtypes = dtypes_between(DType::kFloat16, DType::kFloat32),
    .shape = fused_linear_shape,
    .cost = fused_linear_cost,
    .kernel = {.run = flushing<fused_linear_kernel>,
               .scratch = [](const Call& call) { return fused_product(call).scratch_bytes(); },
               .row_major = positions(2, kAddend, kLateOperand, FusedLinear::kScale),
               .overwrites = positions(kAddend),
               .writes_strided = has_even_rows},
    .widens_halves = true};

Shape linear_result_shape(const Tensor& x, const Tensor& bias, const FusedLinearAttrs& attrs) {
  require(may_equal(x.extent(-1), attrs.depth), "matmul: cannot multiply {} by [{},{}]: {} != {}", x.shape(),
          attrs.depth, attrs.columns, x.extent(-1), attrs.depth);
  require_bias(bias, attrs.columns);
  return x.shape().with(x.rank() - 1, attrs.columns);
}

Dim flops_saved_by_pairs(const Tensor& x, const FusedLinearAttrs& attrs) {
  if (attrs.packing != kernels::Packing::kPaired) return 0;
  return x.shape().without(x.rank() - 1).numel() * attrs.columns * 2 *
         kernels::steps_saved_by_pairs(attrs.depth);
}

FusedLinear FusedLinear::of(Operands in, const Attributes& attrs) {
  return {in[kInput],
          in[kMatrix],
          in[kBias],
          other_of(in),
          in[kZeroPoint],
          in[kScale],
          attrs.as<FusedLinearAttrs>()};
}

Tensor FusedLinear::operator()() const {
  Tensors in{x, matrix, bias, Tensor(), Tensor(), zero_point, scale};
  in[attrs.join == kernels::Join::kAddBefore ? kAddend : kLateOperand] = other;
  return apply(zero_point ? kIntegerLinear : kFusedLinear, in, attrs);
}

}  // namespace ebb
