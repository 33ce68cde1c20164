#include "ops/integer_products.h"

#include "core/arithmetic.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/view.h"
#include "kernels/integer_gemm.h"
#include "kernels/quantize.h"
#include "ops/creation.h"
#include "ops/products.h"
#include "ops/rules.h"

namespace ebb {
namespace {

constexpr DTypes kBytes = only(DType::kInt8) | only(DType::kUInt8);

const uint8_t* raw_bytes(const Tensor& x) {
  return x ? reinterpret_cast<const uint8_t*>(x.bytes()) : nullptr;
}
int64_t step_of(const Tensor& row) { return row && row.numel() > 1 ? row.stride(-1) : 0; }

Types pack_shape(Operands in, const Attributes&) {
  const int64_t width = kernels::panel_width();
  return Type{DType::kInt32,
              {ceil_div(in[0].size(1), width), kernels::packed_byte_rows(in[0].size(0)), width}};
}

void pack_kernel(const Call& call) {
  const Tensor& b = call.in[0];
  kernels::pack_bytes({raw_bytes(b), b.stride(0), b.stride(1), raw_bytes(call.in[1]), step_of(call.in[1]),
                       b.dtype() == DType::kInt8},
                      b.size(0), b.size(1), call.out[0].data<int32_t>());
}

Types linear_shape(Operands in, const Attributes& attrs) {
  Types types = kFusedLinear.shape(in, attrs);
  types[0].dtype = in[FusedLinear::kScale] ? DType::kFloat32 : DType::kInt32;
  return types;
}

Cost linear_cost(const Usage& usage) {
  Cost cost = kFusedLinear.cost(usage);
  cost.flops = cost.flops - usage.out[0].shape().numel();  // The zero point is folded into the columns' sums.
  return cost;
}

void linear_kernel(const Call& call) {
  const FusedLinear linear = FusedLinear::of(call.in, call.attrs);
  const auto floats = [](const Tensor& x) { return x ? x.data<float>() : nullptr; };
  const int64_t columns = linear.attrs.columns;
  kernels::integer_gemm({.rows = call.out[0].numel() / columns,
                         .columns = columns,
                         .depth = linear.attrs.depth,
                         .a = raw_bytes(linear.x),
                         .zero_point = *raw_bytes(linear.zero_point),
                         .packed_b = linear.matrix.data<int32_t>(),
                         .c = call.out[0].bytes(),
                         .scales = floats(linear.scale),
                         .scale_stride = step_of(linear.scale),
                         .epilogue = {floats(linear.bias), floats(linear.other), columns, linear.attrs.join,
                                      linear.attrs.activation}});
}

Types quantize_shape(Operands in, const Attributes&) {
  return {Type{DType::kUInt8, in[0].shape()}, Type{DType::kFloat32, {}}, Type{DType::kUInt8, {}}};
}

void quantize_kernel(const Call& call) {
  const auto [scale, zero_point] = kernels::quantize_dynamically(call.in[0].data<float>(), call.in[0].numel(),
                                                                 call.out[0].data<uint8_t>());
  *call.out[1].data<float>() = scale;
  *call.out[2].data<uint8_t>() = zero_point;
}

// Moving a signed operand and its zero point up by 128 keeps their difference.
Tensor as_unsigned(const Tensor& x) {
  return x.dtype() == DType::kUInt8 ? x : to(to(x, DType::kInt16) + 128, DType::kUInt8);
}

}  // namespace

constexpr Operator kPackBytes{
    .name = "pack_bytes", .dtypes = kBytes, .shape = pack_shape, .cost = traffic, .kernel = pack_kernel};

constexpr Operator kIntegerLinear{
    .name = "integer_linear",
    .dtypes = only(DType::kUInt8),
    .shape = linear_shape,
    .cost = linear_cost,
    .kernel = linear_kernel,
    .row_major = positions(0, FusedLinear::kBias, FusedLinear::kAddend, FusedLinear::kLateOperand),
    .overwrites = positions(FusedLinear::kAddend)};

constexpr Operator kQuantizeDynamically{.name = "quantize_dynamically",
                                        .dtypes = only(DType::kFloat32),
                                        .shape = quantize_shape,
                                        .cost = per_input<6>,
                                        .kernel = quantize_kernel,
                                        .row_major = positions(0)};

Tensor try_integer_matmul(const Tensor& a, const Tensor& a_zero, const Tensor& b, const Tensor& b_zero) {
  if (!kBytes.contains(a.dtype()) || !kBytes.contains(b.dtype()) || a.rank() == 0 || b.rank() != 2 ||
      !b.shape().is_static()) {
    return {};
  }
  const auto fits = [](const Tensor& zero, const Tensor& x, const Dim& length) {
    if (!zero) return true;
    const Dim count = zero.shape().numel();
    return zero.dtype() == x.dtype() && zero.rank() <= 1 && (count == 1 || count == length);
  };
  if (!fits(a_zero, a, 1) || !fits(b_zero, b, b.extent(1))) return {};
  return FusedLinear{.x = as_unsigned(a),
                     .matrix = apply(kPackBytes, {b, b_zero}),
                     .zero_point = as_unsigned(a_zero ? a_zero : scalar_tensor(0, a.dtype())),
                     .attrs = {b.size(0), b.size(1), kernels::Packing::kPanels}}();
}

}  // namespace ebb
