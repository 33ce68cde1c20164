#include "language/onnx/quantized.h"

#include <unordered_set>

#include "core/check.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/products.h"
#include "ebb/ops/view.h"
#include "graph/rewrite.h"
#include "language/adapter/projection.h"
#include "ops/apply.h"
#include "ops/elementwise/binary.h"
#include "ops/elementwise/bit_cast.h"
#include "ops/elementwise/unary.h"
#include "ops/indexing/indexing.h"
#include "ops/movement/concat.h"
#include "ops/movement/copy.h"
#include "ops/movement/view.h"
#include "ops/products/blocks.h"
#include "ops/products/integer_products.h"
#include "ops/products/products.h"

namespace ebb::language {
namespace {

// Weights.

/// Whether it broadcasts against a matrix as one number for all, or as one for each index along `axis`.
bool varies_only_along(const Tensor& parameter, int64_t axis) {
  if (!parameter) return true;
  const Dim count = parameter.shape().numel();
  return count == 1 || (parameter.rank() >= -axis && count == parameter.extent(axis));
}

Tensor as_unsigned(const Tensor& bytes) {
  return bytes.dtype() == DType::kUInt8 ? bytes : bitwise_xor(bit_cast(bytes, DType::kUInt8), 128);
}

/// x times the transpose of (codes - zero) * scale. The last two are for all rows of the codes, or for each.
Tensor times_bytes(const Tensor& x, const Tensor& codes, const Tensor& zero, const Tensor& scale) {
  const int64_t rows = codes.size(0), depth = codes.size(1);
  // Each block repeats its row's scale, so they are as long as they can be without much padding.
  const int64_t length = std::clamp<int64_t>(depth & -depth, 32, 128), blocks = ceil_div(depth, length);
  const auto in_each_block = [&](const Tensor& field) {
    return as_bytes(expand(reshape(field, {-1, 1}), {rows, blocks}));
  };
  const Tensor padded = pad(as_unsigned(codes), {0, blocks * length - depth});
  const Tensors fields{reshape(padded, {rows, blocks, length}), in_each_block(scale),
                       in_each_block(as_unsigned(zero ? to(zero, codes.dtype()) : zeros({}, codes.dtype())))};
  const BlockType type{BlockFormat::kNBits8, sizeof(float), 1, static_cast<int32_t>(length)};
  return block_linear(x, flatten(cat(fields, 2), 1), type, /*rounds_input=*/false);
}

Tensors integer_layer_in_blocks(const IntegerLayer& layer) {
  Tensor scale = layer.scales[0];
  for (const Tensor& other : TensorList(layer.scales).subspan(1)) scale = scale * other;
  return {times_bytes(layer.x, swapped(layer.product->inputs[2]), layer.product->inputs[3], scale)};
}

/// For a product with a matrix that the graph converts from halves, or dequantises from bytes or
/// from GGUF's blocks.
Tensors converted_matrix_in_blocks(const Node& product) {
  const Tensor& x = product.inputs[0];
  Tensor matrix = product.inputs[1];
  if (product.constant || x.dtype() != DType::kFloat32 || !is_constant(matrix) || matrix.rank() != 2 ||
      !matrix.shape().is_static())
    return {};
  int64_t outputs_axis = -1;
  // Moves `matrix` back past any transpositions, and then past an `op` if one made it.
  const auto step_back = [&](const Operator& op) {
    for (const Node* turn = nullptr; (turn = produced_by(matrix, kPermute)); matrix = turn->inputs[0]) {
      if (turn->attrs.as<PermuteAttrs>().order[0] == 1) outputs_axis = -3 - outputs_axis;
    }
    const Node* node = produced_by(matrix, op);
    if (node && node->inputs[0].shape() != matrix.shape()) node = nullptr;
    if (node) matrix = node->inputs[0];
    return node;
  };
  const auto blocks_as_stored = [&]() -> Tensors {
    const Node* const whole = produced_by(matrix, kReshape);
    const Node* const source = whole ? produced_by(whole->inputs[0], kDequantizeBlocks) : nullptr;
    if (!source || outputs_axis == -1) return {};
    const auto& [type, depth, rounds] = source->attrs.as<BlockAttrs>();
    if (depth != type.length() || matrix.size(1) % depth != 0) return {};
    return {block_linear(x, reshape(source->inputs[0], {matrix.size(0), -1}), type, /*rounds_input=*/false)};
  };
  bool is_by_output = true;
  const auto operand_of = [&](const Operator& op) {
    const Node* node = step_back(op);
    is_by_output &= !node || varies_only_along(node->inputs[1], outputs_axis);
    return node ? node->inputs[1] : Tensor();
  };
  const Tensor scale = operand_of(kMul), zero = operand_of(kSub);
  if (!is_by_output || !step_back(kCopy)) return scale || zero ? Tensors() : blocks_as_stored();
  const bool are_bytes = scale && kByteDTypes.contains(matrix.dtype());
  if (!are_bytes && (scale || zero || !is_half(matrix.dtype()))) return {};

  const Tensor rows = outputs_axis == -1 ? swapped(matrix) : matrix;
  if (are_bytes) return {times_bytes(x, rows, zero, scale)};
  const BlockType type{rows.dtype() == DType::kFloat16 ? BlockFormat::kFloat16 : BlockFormat::kBFloat16};
  return {block_linear(x, flatten(as_bytes(contiguous(rows)), 1), type, /*rounds_input=*/false)};
}

/// Looks rows up before the table is converted or dequantised, so that it can stay as it is stored.
Tensor rows_as_stored(const Tensor& table, const Tensor& ids) {
  const Node* const node = producer(table);
  const bool converts = node && (node->is(kCopy) || node->is(kSub) || node->is(kMul)) &&
                        node->inputs[0].shape() == table.shape();
  if (!converts) return index_select(table, 0, ids);
  Tensors in = node->inputs;
  for (Tensor& x : in) {
    if (x.rank() == 2 && x.extent(0) == table.extent(0)) x = rows_as_stored(x, ids);
  }
  return apply(*node->op, in, node->attrs);
}

bool reads_converted_table(const Node& node) {
  if (!node.is(kIndexSelect) || node.constant || axis_of(node.attrs) != 0 || node.inputs[1].rank() == 0)
    return false;
  Tensor table = node.inputs[0];
  if (!is_constant(table) || table.rank() != 2) return false;
  for (const Operator* op : {&kMul, &kSub}) table = produced_by(table, *op) ? argument_of(table, *op) : table;
  const Tensor stored = argument_of(table, kCopy);
  return stored && item_size(stored.dtype()) < item_size(table.dtype());
}

// Activations.

/// The convolution of the unrounded integers `x`, for a node of kByteConvolution.
Tensor unrounded_convolution(const Node& node, const Tensor& x) {
  const auto centred = [](const Tensor& codes, const Tensor& zero) {
    const Tensor real = to(codes, DType::kFloat32);
    return zero ? real - reshape(to(zero, DType::kFloat32), Shape(real.rank(), 1).with(0, -1)) : real;
  };
  const Tensors& in = node.inputs;
  return apply(kConvolution, {centred(x, in[1]), centred(in[2], in[3]), Tensor()}, node.attrs);
}

/// What integers would be if they had not been rounded. Undefined unless they are quantised activations. A
/// dynamic quantisation counts as having the scale 1 and the zero point 0.
Tensor before_rounding(const Tensor& integers, bool saturates) {
  const Node* const node = producer(integers);
  if (!node || node->constant || node->inputs.empty()) return {};
  const Tensor& x = node->inputs[0];
  if (node->is(kQuantizeDynamically)) return value_of(integers)->index == 0 ? x : Tensor();
  // The cache is concatenated as bytes, and the importer adds up a long integer product in pieces, and
  // adds a convolution's bias to its int32 sums.
  if (node->is(kConcat) || node->is(kAdd)) {
    Tensors parts;
    for (const Tensor& part : node->inputs) {
      const Tensor real =
          is_constant(part) && item_size(part.dtype()) == 4 ? part : before_rounding(part, saturates);
      if (!real) return {};
      parts.push_back(to(real, DType::kFloat32));
    }
    return apply(*node->op, parts, node->attrs);
  }
  if (is_integer(x.dtype())) {
    const bool is_view = node->op->view && node->inputs.size() == 1 && node->outputs.size() == 1;
    if (!is_view && !node->is(kCopy) && !node->is(kIntegerMatmul) && !node->is(kByteConvolution)) return {};
    Tensor real = before_rounding(x, saturates);
    if (!real || node->is(kCopy)) return real;
    if (is_view) return apply(*node->op, {real}, node->attrs);
    if (node->is(kByteConvolution)) return unrounded_convolution(*node, real);
    const auto less = [](const Tensor& codes, const Tensor& zero) {
      return zero ? codes - to(zero, DType::kFloat32) : codes;
    };
    return matmul(less(real, node->inputs[1]), less(to(node->inputs[2], DType::kFloat32), node->inputs[3]));
  }
  if (!node->is(kCopy)) return {};
  // Where there is no integer kernel, the importer multiplies bytes as floats.
  if (produced_by(x, kMatmul) || produced_by(x, kConvolution)) return x;
  const Node* const range = produced_by(x, kClamp);
  if (!range) return {};
  const Node* const shift = produced_by(range->inputs[0], kAdd);
  Tensor real = argument_of((shift ? shift : range)->inputs[0], kRound);
  if (real && shift) real = real + shift->inputs[1];
  return real && saturates ? apply(kClamp, {real}, range->attrs) : real;
}

/// For (x + a) - a, and for x / a * a.
Tensor before_round_trip(const Node& node) {
  if (!node.is(kSub) && !node.is(kMul)) return {};
  const Node* const there = produced_by(node.inputs[0], node.is(kSub) ? kAdd : kDiv);
  const std::optional<double> number = scalar_value(node.inputs[1]);
  const bool cancels = there && number && scalar_value(there->inputs[1]) == number &&
                       there->inputs[0].shape() == node.outputs[0].shape();
  return cancels ? there->inputs[0] : Tensor();
}

void drop_rounding(Graph& graph) {
  // The loss needs the logits as the head gives them, so they do not saturate.
  bool is_past_head = false;
  rewrite(graph, [&](const Node& node) -> Tensors {
    if (node.constant) return {};
    if (const auto* projection = node.attrs.find<Projection>())
      is_past_head |= projection->kind == Projection::kHead;
    if (node.is(kQuantizeDynamically)) return {node.outputs[0], ones({}), zeros({}, DType::kUInt8)};
    const bool leaves_integers =
        node.is(kCopy) && is_integer(node.inputs[0].dtype()) && is_floating(node.outputs[0].dtype());
    const Tensor real = leaves_integers ? before_rounding(node.inputs[0], !is_past_head)
                        : is_past_head  ? before_round_trip(node)
                                        : Tensor();
    return real ? Tensors{to(real, node.outputs[0].dtype())} : Tensors();
  });
}

/// A rounding that is left would cut the layers before it off from the loss. An index, such as an expert's,
/// rightly has no gradient.
void require_no_rounding(const Graph& graph) {
  std::unordered_set<const Value*> adapted;
  for (const auto& node : graph.nodes) {
    const auto* const projection = node->attrs.find<Projection>();
    const auto is_adapted = [&](const Tensor& x) { return adapted.contains(value_of(x)); };
    const bool is_layer = projection && projection->kind == Projection::kLayer;
    if (!is_layer && std::ranges::none_of(node->inputs, is_adapted)) continue;
    for (const Tensor& x : node->outputs) {
      if (is_floating(x.dtype())) adapted.insert(value_of(x));
      require(!is_integer(x.dtype()) || item_size(x.dtype()) > 2 || value_of(x)->uses == 0,
              "{} rounds activations to integers, which have no gradient; train the float export instead",
              describe(*node));
    }
  }
}

}  // namespace

// The sums, the scale of x and those of the matrix may be multiplied in any order.
std::optional<IntegerLayer> IntegerLayer::ending_at(const Node& node) {
  constexpr size_t kMostFactors = 8;
  if (!node.is(kMul) || node.constant || node.outputs[0].dtype() != DType::kFloat32) return {};
  IntegerLayer layer;
  const Node* scaled_by = nullptr;
  Tensors factors = node.inputs;
  for (size_t i = 0; i < factors.size(); ++i) {
    const Tensor factor = factors[i];
    const Node* const source = producer(factor);
    if (factors.size() > kMostFactors) return {};
    if (is_constant(factor) && varies_only_along(factor, -1)) {
      layer.scales.push_back(factor);
    } else if (produced_by(factor, kMul) || (produced_by(factor, kReshape) && factor.shape().numel() == 1)) {
      factors.insert(factors.end(), source->inputs.begin(), source->inputs.end());
    } else if (!scaled_by && produced_by(factor, kQuantizeDynamically)) {
      scaled_by = source;
    } else if (!layer.product && produced_by(factor, kCopy)) {
      layer.product = produced_by(source->inputs[0], kIntegerMatmul);
      if (!layer.product) return {};
    } else {
      return {};
    }
  }
  if (!layer.product || !scaled_by || layer.scales.empty()) return {};
  const Tensors& operands = layer.product->inputs;
  if (producer(operands[0]) != scaled_by || producer(operands[1]) != scaled_by || !is_constant(operands[2]) ||
      layer.product->outputs[0].shape() != node.outputs[0].shape())
    return {};
  layer.x = scaled_by->inputs[0];
  return layer;
}

void unround_activations(Graph& graph) {
  rewrite(graph, [](const Node& node) {
    if (const std::optional<IntegerLayer> layer = IntegerLayer::ending_at(node))
      return integer_layer_in_blocks(*layer);
    if (reads_converted_table(node)) return Tensors{rows_as_stored(node.inputs[0], node.inputs[1])};
    return node.is(kMatmul) ? converted_matrix_in_blocks(node) : Tensors();
  });
  drop_rounding(graph);
  require_no_rounding(graph);
}

}  // namespace ebb::language
