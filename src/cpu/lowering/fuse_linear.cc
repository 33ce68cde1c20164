#include "cpu/lowering/activations.h"
#include "cpu/lowering/factors.h"
#include "cpu/lowering/likely_rows.h"
#include "cpu/lowering/lowering.h"
#include "cpu/products/fused_linear.h"
#include "cpu/products/integer_linear.h"
#include "cpu/sequence/recurrent_op.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/movement.h"
#include "graph/rewrite.h"
#include "ops/apply.h"
#include "ops/elementwise/binary.h"
#include "ops/elementwise/unary.h"
#include "ops/movement/copy.h"
#include "ops/movement/view.h"
#include "ops/normalization/normalization.h"
#include "ops/sequence/recurrent.h"

// Fuses a product with a constant matrix and the elementwise operators that follow it, and packs the matrix.
namespace ebb {
namespace {

using kernels::Activation;
using kernels::Join;
using kernels::Packing;

Tensors start_fusing(const Node& node) {
  if (node.constant || !(node.is(kMatmul) || node.is(kLinear))) return {};
  const Tensor& x = node.inputs[0];
  const Tensor& weight = node.inputs[1];
  if (!kFusedLinear.dtypes.contains(x.dtype()) || !is_constant(weight) || weight.rank() != 2 ||
      !weight.shape().is_static()) {
    return {};
  }
  const Tensor matrix = as_float(node.is(kLinear) ? transpose(weight, 0, 1) : weight);
  const Tensor bias = node.is(kLinear) ? as_float(node.inputs[2]) : Tensor();
  return {FusedLinear{.x = x, .matrix = matrix, .bias = bias, .attrs = {matrix.size(0), matrix.size(1)}}()};
}

// The product whose result is y and has no other use. Exporters flatten rows for Gemm and restore them
// afterwards, so a reshape that keeps the columns may lie between.
class Product {
 public:
  explicit Product(const Tensor& y) : shape_(y.shape()) {
    const Node* reshaping = fusible(y, kReshape);
    const Tensor& result = reshaping ? reshaping->inputs[0] : y;
    const Node* node = fusible(result, kFusedLinear);
    if (!node && y.dtype() == DType::kFloat32) node = fusible(result, kIntegerLinear);
    if (node && y.rank() > 0 && y.extent(-1) == node->outputs[0].extent(-1)) {
      linear = FusedLinear::of(node->inputs, node->attrs);
    }
  }

  explicit operator bool() const { return linear.x.defined(); }
  /// True while no activation or multiplication follows the sums, so that another term can still be added to
  /// them.
  bool is_additive() const {
    return linear.attrs.activation.kind == Activation::kNone && linear.attrs.join == Join::kAddBefore;
  }
  bool is_scalable() const { return is_additive() && !linear.other && !linear.zero_point; }

  /// The product, after `extend` has added to its scale and bias.
  Tensors emit_extended(FunctionRef<bool(Affine&)> extend) {
    Affine affine{linear.attrs.columns, linear.scale, linear.bias};
    if (!extend(affine)) return {};
    linear.scale = affine.scale;
    linear.bias = affine.bias;
    return emit();
  }

  Tensors emit() {
    const Shape rows = shape_.with(shape_.rank() - 1, linear.x.extent(-1));
    if (linear.x.shape() != rows) {
      const Node* flattening = produced_by(linear.x, kReshape);
      const bool undoes = flattening && flattening->inputs[0].shape() == rows;
      linear.x = undoes ? flattening->inputs[0] : reshape(linear.x, rows);
    }
    if (linear.other && linear.other.shape() != shape_) linear.other = reshape(linear.other, shape_);
    return {linear()};
  }

  FusedLinear linear;

 private:
  Shape shape_;
};

bool is_row(const Tensor& x) { return x.rank() == 0 || x.shape().numel() == x.extent(-1); }

Tensors fuse_arithmetic(const Node& node, size_t side) {
  const Tensor& y = node.inputs[side];
  const Tensor& operand = node.inputs[1 - side];
  Product product(y);
  if (!product || y.shape() != node.outputs[0].shape()) return {};
  FusedLinear& linear = product.linear;

  const bool shifts = node.is(kAdd) || node.is(kSub);
  if (is_constant(operand) && is_row(operand) && (shifts ? product.is_additive() : product.is_scalable())) {
    const Tensors fused =
        product.emit_extended([&](Affine& affine) { return affine.take_in(node, operand); });
    if (!fused.empty()) return fused;
  }
  if (!(node.is(kAdd) || node.is(kMul)) || linear.other || operand.shape() != y.shape()) return {};
  // With kAddBefore, a float32 product starts its sums from the operand, which a scale would then multiply
  // too.
  const bool adds_early = product.is_additive() && (!linear.scale || linear.zero_point);
  linear.attrs.join = node.is(kMul) ? Join::kMultiplyAfter : adds_early ? Join::kAddBefore : Join::kAddAfter;
  linear.other = operand;
  return product.emit();
}

Tensors fuse_batch_norm(const Node& node) {
  Product product(node.inputs[0]);
  if (!product || !product.is_scalable() || node.inputs[0].rank() != 2) return {};
  return product.emit_extended([&](Affine& affine) { return affine.take_in_batch_norm(node); });
}

// Integer sums are converted and then scaled, by a factor that need not be constant.
Tensors fuse_dequantization(const Node& node) {
  for (const size_t side : {0, 1}) {
    const Tensor& y = node.inputs[side];
    const Tensor& factor = node.inputs[1 - side];
    const Node* conversion = fusible(y, kCopy);
    const Node* product = conversion ? fusible(conversion->inputs[0], kIntegerLinear) : nullptr;
    if (!product || y.dtype() != DType::kFloat32 || y.shape() != node.outputs[0].shape() || !is_row(factor))
      continue;
    FusedLinear linear = FusedLinear::of(product->inputs, product->attrs);
    if (linear.scale) continue;
    linear.scale = factor;
    return {linear()};
  }
  return {};
}

Tensors fuse_epilogue(const Node& node) {
  if (node.is(kBatchNorm)) return fuse_batch_norm(node);
  if (node.is(kSub) || node.is(kDiv)) return fuse_arithmetic(node, 0);
  if (node.is(kAdd) || node.is(kMul)) {
    const Tensors fused = fuse_arithmetic(node, 1);
    return fused.empty() ? fuse_arithmetic(node, 0) : fused;
  }
  const std::optional<Activation> activation = as_activation(node);
  if (!activation) return {};
  Product product(node.inputs[0]);
  if (!product || !product.is_additive()) return {};
  product.linear.attrs.activation = *activation;
  return product.emit();
}

// `contiguous` would do nothing here, since a tensor in a graph has no layout yet.
Tensor column_major(const Tensor& matrix) {
  return transpose(apply(kCopy, {transpose(matrix, 0, 1)}, CopyAttrs{matrix.dtype(), true}), 0, 1);
}

/// Makes the product of a recurrent layer's input a node of its own, and packs the other weight.
Tensors pack_recurrent(const Node& node) {
  const RecurrentInputs in = RecurrentInputs::of(node.inputs);
  const auto is_fixed = [](const Tensor& x) { return !x || (is_constant(x) && x.shape().is_static()); };
  if (in.x.dtype() != DType::kFloat32 || !is_fixed(in.weight_ih) || !is_fixed(in.weight_hh) ||
      !is_fixed(in.bias_ih))
    return {};
  const Tensor matrix = transpose(in.weight_ih, 0, 1);
  const Tensor gates = FusedLinear{.x = in.x,
                                   .matrix = apply(kPackMatrix, {matrix}, PackAttrs{Packing::kPanels}),
                                   .bias = in.bias_ih,
                                   .attrs = {matrix.size(0), matrix.size(1), Packing::kPanels}}();
  const auto pack = [&](int64_t begin, int64_t end) {
    return flatten(apply(kPackMatrix, {transpose(slice(in.weight_hh, 0, begin, end), 0, 1)},
                         PackAttrs{Packing::kPanels}));
  };
  const int64_t hidden = in.weight_hh.size(1);
  const Tensor packed = node.attrs.as<RecurrentAttrs>().cell == Cell::kGruResetFirst
                            ? cat({pack(0, 2 * hidden), pack(2 * hidden, 3 * hidden)})
                            : pack(0, in.weight_hh.size(0));
  return apply_all(kPackedRecurrent,
                   {gates, Tensor(), packed, Tensor(), in.bias_hh, in.h, in.c, in.lengths, in.peepholes},
                   node.attrs);
}

/// The rows of a left operand if every open size is 1. An open length may well be that of a short query.
int64_t least_rows(const Shape& x) {
  constexpr int64_t kPlenty = 1 << 20;
  int64_t rows = 1;
  for (size_t axis = 0; axis + 1 < x.size(); ++axis) {
    if (x[axis].is_static()) rows = std::min(rows * std::min(x[axis].value(), kPlenty), kPlenty);
  }
  return rows;
}

Tensors pack_weights(const Node& node, const LoadOptions& options, const LikelyRows& rows) {
  if (node.is(kRecurrent)) return pack_recurrent(node);
  if (!node.is(kFusedLinear)) return {};
  FusedLinear linear = FusedLinear::of(node.inputs, node.attrs);
  if (linear.attrs.packing != Packing::kNone) return {};
  linear.attrs.packing =
      packing_for(least_rows(linear.x.shape()), linear.attrs.depth, linear.attrs.columns, options);
  if (linear.attrs.packing == Packing::kPanels && options.winograd &&
      kernels::splitting_pays(rows.of(linear.x.shape()), linear.attrs.depth, linear.attrs.columns))
    linear.attrs.packing = Packing::kSplit;
  if (linear.attrs.packing == Packing::kNone) {
    linear.matrix = column_major(linear.matrix);
  } else {
    linear.matrix = apply(kPackMatrix, {linear.matrix}, PackAttrs{linear.attrs.packing});
  }
  return {linear()};
}

}  // namespace

Packing packing_for(int64_t rows, int64_t depth, int64_t columns, const LoadOptions& options) {
  if (columns <= 2) return Packing::kNone;  // Padded to a vector, the weights would be mostly zeros.
  if (options.precision == Precision::kBFloat16) return Packing::kBFloat16;
  return options.winograd && kernels::pairing_pays(rows, depth, columns) ? Packing::kPaired
                                                                         : Packing::kPanels;
}

void fuse_linear(Graph& graph, const LoadOptions& options) {
  rewrite(graph,
          [](const Node& node) { return node.is(kMul) ? fuse_dequantization(node) : start_fusing(node); });
  tie_tables(graph, options);
  pack_block_weights(graph);
  rewrite(graph, [](const Node& node) { return fuse_epilogue(node); });
  merge_projections(graph);
  const LikelyRows rows(graph);
  rewrite(graph, [&](const Node& node) { return pack_weights(node, options, rows); });
  merge_common_code(graph);  // Layers that share weights share the packed ones too.
  fuse_gates(graph);
}

}  // namespace ebb
