#include "language/onnx/coded_weights.h"

#include "cpu/adapters/coded_matrix.h"
#include "ebb/ops/products.h"
#include "formats/onnx/import/operators/block_weights.h"
#include "formats/onnx/import/operators/common.h"
#include "graph/tracer.h"
#include "language/onnx/exported_step.h"
#include "ops/apply.h"

// Each converter first calls the usual one, which checks the node, and whose result serves all other cases.
namespace ebb::language {
namespace {

onnx::Items usual_import(const onnx::Context& node) {
  return onnx::find_converter(node.proto().converter->name, node.opset())->convert(node);
}

bool reads_weights(const onnx::Context& node, size_t input) {
  return node.input(input) && is_constant(node.input(input));
}

/// Codes of `bits` bits, lowest first, that stand for themselves less `middle`.
Tensor plain_levels(int64_t bits, int64_t middle) {
  return to(onnx::unpacked_codes(unsqueeze(to(arange(0, 256), DType::kUInt8), 1), bits), DType::kFloat32) -
         middle;
}

Tensor decoded(const Tensor& codes, const Tensor& levels, const Tensor& scales, const Tensor& zero_points,
               const CodedAttrs& attrs) {
  const auto as_run = [](const Tensor& x, bool is_readable) {
    return x ? flatten(contiguous(is_readable ? x : to(x, DType::kFloat32))) : x;
  };
  return apply(kDecodeRows,
               {as_run(codes, true), levels, as_run(scales, scales.dtype() == DType::kFloat16),
                as_run(zero_points, zero_points && item_size(zero_points.dtype()) == 1), Tensor()},
               attrs);
}

/// A matrix as ONNX Runtime packs it: each row is whole blocks, and its zero points may be packed too.
Tensor decoded_two_bits(const Tensor& codes, const Tensor& scales, Tensor zero_points, int64_t rows,
                        int64_t columns, int64_t block_length) {
  const int64_t blocks = ceil_div(columns, block_length), padded = blocks * block_length;
  if (zero_points) {
    zero_points = reshape(zero_points, {rows, -1});
    if (!is_floating(zero_points.dtype())) zero_points = onnx::unpacked_codes(zero_points, 2);
    zero_points = narrow(zero_points, 1, 0, blocks);
  }
  const Tensor by_row = reshape(codes, {rows, -1});
  return decoded(pad(by_row, {0, padded / 4 - by_row.size(1)}), plain_levels(2, zero_points ? 0 : 2), scales,
                 zero_points, {block_length, rows, columns, padded});
}

onnx::Items import_two_bit_product(const onnx::Context& node) {
  onnx::Items usual = usual_import(node);
  if (node.integer("bits", 4) != 2 || !reads_weights(node, 1)) return usual;
  const Tensor matrix = decoded_two_bits(node.input(1), node.input(2), node.input(3), node.integer("N"),
                                         node.integer("K"), node.integer("block_size"));
  const onnx::Context wide = node.widened();
  return {onnx::result_as(onnx::plus(linear(wide.input(0), matrix), wide.input(5)), node.input(0).dtype())};
}

onnx::Items import_two_bit_lookup(const onnx::Context& node) {
  onnx::Items usual = usual_import(node);
  const Tensor& table = node.item(0).tensor;
  if (node.item(0).bits != 0 || node.integer("bits", 4) != 2 || table.rank() != 2 || !is_constant(table))
    return usual;
  const Tensor matrix = decoded_two_bits(table, node.input(2), node.input(3), table.size(0),
                                         4 * table.size(1), node.integer("block_size", 128));
  return {onnx::result_as(index_select(matrix, node.integer("gather_axis", 0), node.input(1)),
                          node.input(2).dtype())};
}

onnx::Items import_bnb4_product(const onnx::Context& node) {
  onnx::Items usual = usual_import(node);
  const Tensor& x = node.input(0);
  if (!reads_weights(node, 1) || x.dtype() != DType::kFloat32) return usual;
  const int64_t columns = node.integer("K");
  const Tensor matrix = decoded(node.input(1), onnx::bnb4_levels(node.integer("quant_type")), node.input(2),
                                {}, {node.integer("block_size"), node.integer("N"), columns, columns});
  return node.flag("transB", true) ? linear(x, matrix) : matmul(x, matrix);
}

/// From unsigned codes that are held one to a byte.
Tensor packed_codes(const Tensor& codes, int64_t bits) {
  const int64_t in_a_byte = 8 / bits;
  const Tensor groups =
      reshape(pad(flatten(codes), {0, round_up(codes.numel(), in_a_byte) - codes.numel()}), {-1, in_a_byte});
  Tensor bytes = select(groups, 1, 0);
  for (int64_t i = 1; i < in_a_byte; ++i) bytes = bytes + select(groups, 1, i) * (1 << bits * i);
  return bytes;
}

// Whole bytes with a scale for each row or column are left to the faster block formats: see quantized.h.
onnx::Items import_dequantized_matrix(const onnx::Context& node) {
  onnx::Items usual = usual_import(node);
  const Tensor& stored = node.item(0).tensor;
  const int64_t bits = node.item(0).bits > 0 ? node.item(0).bits : 8 * item_size(stored.dtype());
  const int64_t block = node.input(1).shape().numel() == 1 ? 0 : node.integer("block_size", 0);
  if (!is_constant(stored) || !reads_weights(node, 1) || stored.rank() != 2 || !stored.shape().is_static() ||
      stored.numel() <= kSmallConstant || bits > (block > 0 ? 8 : 4))
    return usual;

  // The matrix is turned so that each scale serves a run within a row.
  const int64_t axis =
      node.input(1).shape().numel() == 1 ? 0 : onnx::axis_of(stored, node.integer("axis", 1));
  const bool is_turned = (axis == 0) == (block > 0);
  const auto turned = [&](const Tensor& x) { return is_turned ? transpose(x, 0, 1) : x; };
  const int64_t rows = stored.size(is_turned ? 1 : 0), columns = stored.numel() / rows;
  const int64_t length = block > 0 ? std::min(block, columns) : columns, padded = round_up(columns, length);
  const auto for_each_block = [&](const Tensor& x) {
    return x ? expand(x.rank() == 2 ? turned(x) : reshape(x, {-1, 1}), {rows, padded / length}) : x;
  };
  const int64_t middle = is_unsigned(stored.dtype()) ? 0 : int64_t{1} << (bits - 1);
  const Tensor codes = to(to(turned(stored), DType::kInt16) + middle, DType::kUInt8);
  const Tensor matrix = decoded(packed_codes(pad(codes, {0, padded - columns}), bits),
                                plain_levels(bits, middle), for_each_block(node.input(1)),
                                for_each_block(node.item(2).tensor), {length, rows, columns, padded});
  return {onnx::result_as(turned(matrix), usual[0].tensor.dtype())};
}

}  // namespace

void keep_weights_coded(onnx::ModelProto& model) {
  static constexpr onnx::Converter kCoded[] = {
      {"DequantizeLinear", 10, import_dequantized_matrix, 2, {}, onnx::kSeesHalves},
      {"com.microsoft.DequantizeLinear", 1, import_dequantized_matrix, 2},
      {"com.microsoft.GatherBlockQuantized", 1, import_two_bit_lookup, 3, {}, onnx::kSeesHalves},
      {"com.microsoft.MatMulBnb4", 1, import_bnb4_product, 3},
      {"com.microsoft.MatMulNBits", 1, import_two_bit_product, 3, {}, onnx::kSeesHalves}};
  replace_converters(model, kCoded);
}

}  // namespace ebb::language
