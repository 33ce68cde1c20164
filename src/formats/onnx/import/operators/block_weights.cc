#include "formats/onnx/import/operators/block_weights.h"

#include <bit>

#include "ebb/ops/products.h"
#include "formats/onnx/import/operators/common.h"
#include "ops/apply.h"
#include "ops/elementwise/bit_cast.h"
#include "ops/products/blocks.h"

// Operators on weights that are quantised block by block.
namespace ebb::onnx {
namespace {

Items import_dequantize_packed(const Context& node) {
  require(node.has("format"), "attribute \"format\" is required");
  // In the order of BlockFormat.
  const size_t choice =
      node.choice("format", {"gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0", "gguf:q2_k",
                             "gguf:q3_k", "gguf:q4_k", "gguf:q5_k", "gguf:q6_k", "gguf:iq4_nl"});
  const BlockType type{static_cast<BlockFormat>(static_cast<size_t>(BlockFormat::kQ4_0) + choice)};
  const Shape shape = node.ints("shape");
  require(!shape.empty() && shape.back() % type.length() == 0,
          "the shape {} does not end in whole blocks of {}", shape, type.length());
  const Tensor blocks = unflatten(node.input(0, 1), 0, {shape.numel() / type.length(), type.bytes()});
  return to(reshape(dequantize_blocks(blocks, type, type.length()), shape),
            node.dtype("output_dtype", DType::kFloat32));
}

/// A matrix [rows, depth] as ONNX Runtime quantises it, with codes, scales and zero points apart.
struct NBitsMatrix {
  Dim blocks() const { return ceil_div(Dim(depth), Dim(block_length)); }

  /// Checks the settings, and gives each tensor the shape [rows, blocks, ...]. `zero_points` may be packed.
  NBitsMatrix& arrange() {
    require(bits == 2 || bits == 4 || bits == 8, "bits is {}; expected 2, 4 or 8", bits);
    require(block_length >= 16 && block_length <= 1 << 20 &&
                std::has_single_bit(static_cast<uint64_t>(block_length)),
            "block_size is {}; expected a power of two from 16 to 1048576", block_length);
    require(codes.dtype() == DType::kUInt8, "expected packed bytes, found {}", codes.dtype());
    require(is_floating(scales.dtype()), "expected floating scales, found {}", scales.dtype());
    codes = reshape(codes, {rows, blocks(), block_length * bits / 8});
    scales =
        reshape(scales.dtype() == DType::kFloat16 ? scales : to(scales, DType::kFloat32), {rows, blocks()});
    if (!zero_points) return *this;
    zero_points = reshape(zero_points, {rows, -1});
    zero_points = is_floating(zero_points.dtype()) ? to(zero_points, DType::kFloat32)
                                                   : unpacked_codes(zero_points, bits);
    zero_points = narrow(zero_points, 1, 0, blocks());
    return *this;
  }

  /// Codes of two bits have no block format, so their weights are held as float32.
  bool has_format() const { return bits > 2; }

  BlockType type() const {
    return {bits == 4 ? BlockFormat::kNBits4 : BlockFormat::kNBits8,
            static_cast<uint8_t>(item_size(scales.dtype())),
            static_cast<uint8_t>(zero_points ? item_size(zero_points.dtype()) : 0),
            static_cast<int32_t>(block_length)};
  }

  Tensor stored() const {
    Tensors fields{codes, as_bytes(scales)};
    if (zero_points) fields.push_back(as_bytes(zero_points));
    return flatten(cat(fields, 2), 1);
  }

  Tensor dequantized() const {
    if (has_format()) return dequantize_blocks(stored(), type(), depth);
    const Tensor zeros =
        zero_points ? unsqueeze(to(zero_points, DType::kFloat32), 2) : full({}, 1 << (bits - 1));
    const Tensor centred = to(unpacked_codes(codes, bits), DType::kFloat32) - zeros;
    return narrow(flatten(centred * unsqueeze(to(scales, DType::kFloat32), 2), 1), 1, 0, depth);
  }

  Tensor codes, scales, zero_points;
  Dim rows;
  int64_t depth, bits, block_length;
};

Items import_mat_mul_n_bits(const Context& node) {
  constexpr int64_t kRoundsToBytes = 4;
  require(!node.has_input(4) && !node.flag("weight_prepacked"),
          "g_idx and prepacked weights are not supported");
  NBitsMatrix matrix{node.input(1),
                     node.input(2),
                     node.input(3),
                     node.positive("N"),
                     node.positive("K"),
                     node.integer("bits", 4),
                     node.positive("block_size")};
  matrix.arrange();
  const bool rounds = node.integer("accuracy_level", 0) == kRoundsToBytes;
  const Context wide = node.widened();
  const Tensor& x = wide.input(0);
  const Tensor y = matrix.has_format() ? apply(kBlockLinear, {x, matrix.stored()},
                                               BlockAttrs{matrix.type(), matrix.depth, rounds})
                                       : linear(x, matrix.dequantized());
  return {result_as(plus(y, wide.input(5)), node.input(0).dtype())};
}

/// What each code of bitsandbytes' FP4 and NF4 formats stands for, as a share of its block's largest weight.
constexpr float kBnb4Levels[2][16] = {
    {0, 1 / 192.F, 2 / 3.F, 1, 1 / 3.F, 0.5F, 1 / 6.F, 0.25F, -0.F, -1 / 192.F, -2 / 3.F, -1, -1 / 3.F, -0.5F,
     -1 / 6.F, -0.25F},
    {-1, -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.184773430F, -0.0910500363F, 0,
     0.0795802996F, 0.160930201F, 0.246112302F, 0.337915242F, 0.440709829F, 0.562617004F, 0.722956836F, 1}};

/// The matrix [N, K] is one run of codes, high nibble first. Its blocks do not stop at the ends of rows.
Items import_mat_mul_bnb4(const Context& node) {
  const int64_t format = node.integer("quant_type");
  const int64_t block_length = node.positive("block_size");
  require(format == 0 || format == 1, "quant_type is {}; expected 0 for FP4 or 1 for NF4", format);
  const Shape shape{node.positive("N"), node.positive("K")};
  const Dim blocks = ceil_div(shape.numel(), Dim(block_length));
  const Tensor bytes = flatten(node.input(1)), largest = flatten(node.input(2));
  require(bytes.dtype() == DType::kUInt8 && may_equal(bytes.extent(0), ceil_div(shape.numel(), Dim(2))) &&
              may_equal(largest.extent(0), blocks),
          "{} weights in blocks of {} take {} bytes and {} scales; found {} and {}", shape, block_length,
          ceil_div(shape.numel(), Dim(2)), blocks, to_string(type_of(bytes)), largest.shape());

  const Tensor levels = flatten(index_select(bnb4_levels(format), 0, to(bytes, DType::kInt32)));
  const Dim missing = blocks * block_length - levels.extent(0);
  const Tensor by_block = reshape(missing == 0 ? levels : pad(levels, {0, missing}), {blocks, block_length});
  const Tensor weights =
      reshape(narrow(flatten(by_block * unsqueeze(largest, 1)), 0, 0, shape.numel()), shape);
  return node.flag("transB", true) ? linear(node.input(0), weights) : matmul(node.input(0), weights);
}

/// Packs 4-bit integers, which the importer holds one to a byte, with zeros up to `count` on the last axis.
/// Signed ones become unsigned by the addition of 8.
Tensor packed_nibbles(const Tensor& x, const Dim& count) {
  const Tensor codes = is_unsigned(x.dtype()) ? x : to(x + 8, DType::kUInt8);
  const Tensor pairs = unflatten(pad(codes, {0, count - x.extent(-1)}), -1, {count / 2, 2});
  return select(pairs, -1, 0) + select(pairs, -1, 1) * 16;
}

Items import_gather_block_quantized(const Context& node) {
  const Item& data = node.item(0);
  require(data.tensor && (!node.has_input(3) || (node.item(3).tensor && node.item(3).bits == data.bits &&
                                                 node.item(3).tensor.dtype() == data.tensor.dtype())),
          "expected a tensor, and zero points of its type");
  const int64_t gather_axis = axis_of(data.tensor, node.integer("gather_axis", 0));
  const int64_t block_axis = axis_of(data.tensor, node.integer("quantize_axis", 1));
  const bool is_packed = data.bits == 0;
  const int64_t bits = is_packed ? node.positive("bits", 4) : data.bits;
  require(data.bits != 2 && bits <= 8, "expected 4-bit integers, or bytes of codes of at most 8 bits");
  require(!is_packed || block_axis == data.tensor.rank() - 1,
          "packed bytes must be quantised along their last axis");

  // With the blocks along the last axis, all the others count rows.
  const auto turned = [&](const Tensor& x) { return x ? transpose(x, block_axis, -1) : x; };
  const Tensor table = turned(data.tensor);
  const Shape rows = table.shape().without(table.rank() - 1);
  const int64_t depth = is_packed ? table.size(-1) * 8 / bits : table.size(-1);
  NBitsMatrix matrix{table, turned(node.input(2)),           turned(node.item(3).tensor), rows.numel(), depth,
                     bits,  node.positive("block_size", 128)};
  const Dim padded = matrix.blocks() * matrix.block_length;
  if (is_packed) {
    if (padded != depth) matrix.codes = pad(table, {0, (padded - depth) * bits / 8});
  } else {
    matrix.codes = packed_nibbles(table, padded);
    if (!matrix.zero_points && is_unsigned(table.dtype()))
      matrix.zero_points = zeros(matrix.scales.shape(), DType::kUInt8);
    if (matrix.zero_points)
      matrix.zero_points = packed_nibbles(matrix.zero_points, ceil_div(matrix.blocks(), Dim(2)) * 2);
  }
  matrix.arrange();

  const Tensor& ids = node.input(1);
  const DType dtype = node.input(2).dtype();
  if (table.rank() == 2 && gather_axis != block_axis && matrix.has_format()) {
    const Tensor found = block_lookup(matrix.stored(), matrix.type(), depth, ids);
    return {result_as(gather_axis == 0 ? found : movedim(found, {-1}, {0}), dtype)};
  }
  const Tensor whole = turned(reshape(matrix.dequantized(), rows.followed_by({depth})));

  return {result_as(index_select(whole, gather_axis, ids), dtype)};
}

constexpr Converter kBlockWeightConverters[] = {
    {"DequantizePacked", 29, import_dequantize_packed, 1, "format output_dtype shape", 0,
     "Formats q4_0, q4_1, q5_0, q5_1, q8_0, q2_k to q6_k and iq4_nl only."},
    {"com.microsoft.GatherBlockQuantized",
     1,
     import_gather_block_quantized,
     {3, 4},
     "bits block_size gather_axis quantize_axis",
     kSeesHalves,
     "Held as float32 unless it is a matrix of 4 or 8 bits whose blocks lie within what is gathered."},
    {"com.microsoft.MatMulBnb4", 1, import_mat_mul_bnb4, 3, "K N block_size quant_type training_mode transB",
     0, "Held as float32."},
    {"com.microsoft.MatMulNBits",
     1,
     import_mat_mul_n_bits,
     {3, 6},
     "K N accuracy_level bits block_size weight_prepacked",
     kSeesHalves,
     "No `g_idx`. Weights of 2 bits are held as float32."},
};

}  // namespace

Tensor unpacked_codes(const Tensor& bytes, int64_t bits) {
  require(bytes.dtype() == DType::kUInt8, "expected packed bytes, found {}", bytes.dtype());
  if (bits == 8) return bytes;
  const Tensor shifted = bitwise_right_shift(unsqueeze(bytes, -1), arange(0, 8, bits, DType::kUInt8));
  return flatten(bitwise_and(shifted, (1 << bits) - 1), -2);
}

Tensor bnb4_levels(int64_t format) {
  std::vector<float> pairs;
  for (int byte = 0; byte < 256; ++byte)
    pairs.insert(pairs.end(), {kBnb4Levels[format][byte >> 4], kBnb4Levels[format][byte & 15]});
  return Tensor::of(pairs, {256, 2});
}

Converters block_weight_converters() { return kBlockWeightConverters; }

}  // namespace ebb::onnx
