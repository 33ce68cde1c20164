#include "cpu/adapters/coded_matrix.h"

#include <cstring>

#include "core/threads/parallel.h"
#include "cpu/adapters/strip_product.h"
#include "cpu/denormals.h"
#include "ops/apply.h"
#include "ops/rules.h"

namespace ebb {
namespace {

class CodeReader {
 public:
  CodeReader(Operands operands, const CodedAttrs& attrs)
      : attrs_(attrs),
        codes_(operands[0].data<uint8_t>()),
        levels_(operands[1].data<float>()),
        in_a_byte_(operands[1].size(1)),
        scales_(operands[2]),
        zero_points_(operands[3]) {}

  /// Decodes along whichever axis has adjacent codes.
  kernels::Matrix tile(kernels::Interval rows, kernels::Interval columns, float* buffer) const {
    const int64_t first =
        attrs_.offset + rows.begin * attrs_.row_stride + columns.begin * attrs_.column_stride;
    const bool by_rows = attrs_.column_stride == 1;
    const int64_t lines = (by_rows ? rows : columns).size(), length = (by_rows ? columns : rows).size();
    const int64_t stride = by_rows ? attrs_.row_stride : attrs_.column_stride;
    for (int64_t line = 0; line < lines; ++line)
      decode(first + line * stride, length, buffer + line * length);
    const kernels::Matrix decoded{buffer, length};
    return by_rows ? decoded : decoded.transposed();
  }

 private:
  class Numbers {
   public:
    explicit Numbers(const Tensor& x)
        : bytes_(x ? x.bytes() : nullptr), dtype_(x ? x.dtype() : DType::kBool) {}

    /// Zero if there are none.
    float operator[](int64_t i) const {
      if (dtype_ == DType::kFloat32) return reinterpret_cast<const float*>(bytes_)[i];
      if (dtype_ == DType::kFloat16) return reinterpret_cast<const Float16*>(bytes_)[i];
      if (dtype_ == DType::kInt8) return static_cast<int8_t>(bytes_[i]);
      return bytes_ ? static_cast<uint8_t>(bytes_[i]) : 0;
    }

   private:
    const std::byte* bytes_;
    DType dtype_;
  };

  template <int64_t kInAByte>
  void look_up(int64_t first, int64_t count, float* out) const {
    const auto one = [&](int64_t at) { return levels_[codes_[at / kInAByte] * kInAByte + at % kInAByte]; };
    int64_t i = 0;
    for (; i < count && (first + i) % kInAByte != 0; ++i) out[i] = one(first + i);
    for (const uint8_t* code = codes_ + (first + i) / kInAByte; i + kInAByte <= count; i += kInAByte)
      std::memcpy(out + i, levels_ + *code++ * kInAByte, kInAByte * sizeof(float));
    for (; i < count; ++i) out[i] = one(first + i);
  }

  void decode(int64_t first, int64_t count, float* out) const {
    in_a_byte_ == 4   ? look_up<4>(first, count, out)
    : in_a_byte_ == 2 ? look_up<2>(first, count, out)
                      : look_up<1>(first, count, out);
    for (int64_t block = first / attrs_.block_length, begin = 0; begin < count; ++block) {
      const int64_t end = std::min(count, (block + 1) * attrs_.block_length - first);
      const float zero_point = zero_points_[block], scale = scales_[block];
      for (int64_t i = begin; i < end; ++i) out[i] = (out[i] - zero_point) * scale;
      begin = end;
    }
  }

  const CodedAttrs& attrs_;
  const uint8_t* const codes_;
  const float* const levels_;
  const int64_t in_a_byte_;
  const Numbers scales_, zero_points_;
};

void require_coded(Operands operands, const CodedAttrs& attrs) {
  const int64_t codes =
      attrs.offset + (attrs.rows - 1) * attrs.row_stride + (attrs.columns - 1) * attrs.column_stride + 1;
  const int64_t blocks = ceil_div(codes, attrs.block_length);
  require(operands[0].numel() * operands[1].size(1) >= codes && operands[2].numel() >= blocks &&
              (!operands[3] || operands[3].numel() >= blocks),
          "{} by {} weights in blocks of {} have too few codes, scales or zero points", attrs.rows,
          attrs.columns, attrs.block_length);
}

Types decode_rows_shape(Operands in, const Attributes& attrs) {
  const auto& own = attrs.as<CodedAttrs>();
  require_coded(in, own);
  require(!in[4] || in[4].dtype() == DType::kInt64, "expected int64 ids");
  return Type{DType::kFloat32, (in[4] ? in[4].shape() : Shape{own.rows}).followed_by({own.columns})};
}

void decode_rows_kernel(const Call& call) {
  const auto& attrs = call.attrs.as<CodedAttrs>();
  const CodeReader reader(call.in, attrs);
  const int64_t* const ids = call.in[4] ? call.in[4].data<int64_t>() : nullptr;
  const int64_t count = call.out[0].numel() / attrs.columns;
  for (int64_t i = 0; ids && i < count; ++i)
    require(ids[i] >= -attrs.rows && ids[i] < attrs.rows, "the index {} is outside {} rows", ids[i],
            attrs.rows);
  float* const out = call.out[0].data<float>();
  parallel_for(count, grain_for(static_cast<double>(attrs.columns)), [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = ids ? (ids[i] + attrs.rows) % attrs.rows : i;
      reader.tile({row, row + 1}, {0, attrs.columns}, out + i * attrs.columns);
    }
  });
}

Types coded_product_shape(Operands in, const Attributes& attrs) {
  const auto& own = attrs.as<CodedAttrs>();
  const Tensor& x = in[0];
  require_coded(in.subspan(1), own);
  require(x.rank() > 0 && may_equal(x.extent(-1), own.rows), "cannot multiply {} by {} rows of weights",
          x.shape(), own.rows);
  return Type{DType::kFloat32, x.shape().with(x.rank() - 1, own.columns)};
}

StripProduct coded_strips(const Call& call) { return {call, kernels::kMaxPanelWidth, StripProduct::kChain}; }

void coded_product_kernel(const Call& call) {
  const CodeReader reader(call.in.subspan(1), call.attrs.as<CodedAttrs>());
  coded_strips(call).run({}, [&](kernels::Interval steps, kernels::Interval columns, float* buffer) {
    return reader.tile(steps, columns, buffer);
  });
}

Tensors coded_product_gradient(const Backward& backward) {
  Tensors in(backward.in.begin(), backward.in.end()), gradients(in.size());
  in[0] = backward.grads[0];
  gradients[0] = apply(kCodedProduct, in, backward.attrs.as<CodedAttrs>().transposed());
  return gradients;
}

Cost coded_product_cost(const Usage& usage) {
  return with_macs(usage, usage.out[0].shape().numel() * usage.in[0].extent(-1));
}

}  // namespace

CodedAttrs CodedAttrs::sliced(int64_t axis, int64_t first, int64_t count) const {
  CodedAttrs part = *this;
  (axis == 0 ? part.rows : part.columns) = count;
  part.offset += first * (axis == 0 ? row_stride : column_stride);
  return part;
}

constexpr Operator kDecodeRows{.name = "decode_rows",
                               .dtypes = only(DType::kUInt8),
                               .shape = decode_rows_shape,
                               .cost = lookup_cost,
                               .kernel = {.run = decode_rows_kernel, .row_major = kAllPositions}};

constexpr Operator kCodedProduct{
    .name = "coded_product",
    .dtypes = only(DType::kFloat32),
    .shape = coded_product_shape,
    .cost = coded_product_cost,
    .kernel = {.run = flushing<coded_product_kernel>,
               .scratch = [](const Call& call) { return coded_strips(call).scratch_bytes(); },
               .row_major = kAllPositions},
    .gradient = coded_product_gradient,
    .saves_inputs = positions(1, 2, 3, 4)};

}  // namespace ebb
