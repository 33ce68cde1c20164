// Attention for a few queries, as when a text is continued. The scores have a row for each query, and the
// lanes run along the keys and then along the result. Every sum has the order that it has in a block.

#include <algorithm>

#include "core/arithmetic.h"
#include "cpu/attention/query_block.h"
#include "cpu/costs.h"
#include "cpu/products/micro/prefetcher.h"
#include "cpu/products/unpacked.h"
#include "cpu/simd/dispatch.h"

#include "cpu/simd/targets.h"

#include <hwy/highway.h>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

void scale_row(const float* from, int64_t length, float factor, float* to) {
  lanes::for_each(
      length, [&](int64_t j, auto at) EBB_LAMBDA { at.store(at.load(from + j) * splat(factor), to + j); });
}

void mask_row(const Attention& p, const QueryBlock& block, int64_t query, float* scores) {
  const int64_t keys = block.keys;
  if (p.settings.scales_scores()) scale_row(scores, keys, p.settings.scale, scores);
  if (p.keep.data) {
    const uint8_t* const keep = p.keep.row(block.batch, block.head, query);
    const int64_t step = p.keep.column_stride;
    const float fill = p.settings.fill;
    for (int64_t j = 0; j < keys; ++j) scores[j] = keep[j * step] ? scores[j] : fill;
  }
  if (p.bias.data) {
    const float* const bias = p.bias.row(block.batch, block.head, query);
    const int64_t step = p.bias.column_stride;
    int64_t j = 0;
    for (const lanes::Whole at; step == 1 && j + at.count <= keys; j += at.count)
      at.store(at.load(scores + j) + at.load(bias + j), scores + j);
    for (; j < keys; ++j) scores[j] += bias[j * step];
  }
  for (int64_t j = query + 1; p.settings.causal && j < keys; ++j) scores[j] -= math::kInfinity;
}

/// The row has room for whole vectors.
void exponentiate_row(float* scores, int64_t keys) {
  const Floats shift = splat(lanes::largest(lanes::reduce(
      0, keys, kLeastShift, [&](int64_t j, auto at) EBB_LAMBDA { return at.load(scores + j); },
      [](Floats a, Floats b) EBB_LAMBDA { return hn::Max(a, b); })));
  lanes::for_each(keys, [&](int64_t j, auto at) EBB_LAMBDA {
    lanes::Whole().store(math::exp_flushed(at.load(scores + j) - shift), scores + j);
  });
}

/// The weighted sum of a chunk of values, for one query.
struct WeightedSum {
  const float* weights;
  Matrix value;
  int64_t keys;
  bool accumulate;
  float* result;

  /// Returns the sum of the weights, which costs nothing beside the latency of the other sums.
  float run(int64_t depth) const {
    float total = 0;
    int64_t j = 0;
    for (; j + 8 * lanes::kCount <= depth; j += 8 * lanes::kCount) total = add<8>(j, lanes::Whole());
    for (; j + 4 * lanes::kCount <= depth; j += 4 * lanes::kCount) total = add<4>(j, lanes::Whole());
    for (; j + 2 * lanes::kCount <= depth; j += 2 * lanes::kCount) total = add<2>(j, lanes::Whole());
    lanes::for_each(depth - j, [&](int64_t more, auto at) EBB_LAMBDA { total = add<1>(j + more, at); });
    return total;
  }

  template <int kVectors>
  HWY_INLINE float add(int64_t column, auto at) const {
    float total = 0;
    Floats sums[kVectors];
    EBB_UNROLLED for (Floats& sum : sums) sum = splat(0);
    for (int64_t key = 0; key < keys; ++key) {
      const float* const row = value.data + key * value.row_stride + column;
      total += weights[key];
      EBB_UNROLLED for (int v = 0; v < kVectors; ++v) sums[v] =
          hn::MulAdd(splat(weights[key]), at.load(row + v * lanes::kCount), sums[v]);
    }
    EBB_UNROLLED for (int v = 0; v < kVectors; ++v) {
      float* const to = result + column + v * lanes::kCount;
      at.store(accumulate ? sums[v] + at.load(to) : sums[v], to);
    }
    return total;
  }
};

}  // namespace

void attend_few(const Attention& p, const QueryBlock& block, Heads<float> result) {
  const BlockBuffers& buffers = block.buffers;
  const int64_t stride = round_up(block.keys, lanes::kCount);
  const Matrix query{buffers.operand, round_up(p.depth, lanes::kCount)};
  kernels::pack_rows(
      {p.query.row(block.batch, block.head, block.first_row), p.query.row_stride, p.query.column_stride},
      block.rows, p.depth, buffers.operand, query.row_stride);
  if (p.settings.scales_query())
    scale_row(query.data, block.rows * query.row_stride, p.settings.scale, buffers.operand);
  multiply_unpacked({.rows = block.rows,
                     .columns = block.keys,
                     .depth = p.depth,
                     .a = query,
                     .c = buffers.scores,
                     .c_stride = stride},
                    block.key.transposed(), buffers.panel);
  for (int64_t i = 0; i < block.rows; ++i) {
    mask_row(p, block, block.first_row + i, buffers.scores + i * stride);
    exponentiate_row(buffers.scores + i * stride, block.keys);
  }

  const auto row_of_result = [&](int64_t i) {
    return result.row(block.batch, block.head, block.first_row + i);
  };
  const auto add_values = [&](int64_t i, int64_t first) {
    return WeightedSum{buffers.scores + i * stride + first, block.value.from(first, 0),
                       std::min(kKeyChunk, block.keys - first), first > 0, row_of_result(i)}
        .run(p.value_depth);
  };
  float denominators[costs::kFewQueries] = {};
  for (int64_t first = 0; first < block.keys; first += kKeyChunk) {
    for (int64_t i = 0; i < block.rows; ++i) denominators[i] += add_values(i, first);
  }
  for (int64_t i = 0; i < block.rows; ++i) {
    if (p.settings.zeroes(denominators[i])) {
      // Zero times a value may be NaN too, so the result is not just cleared.
      std::fill_n(buffers.scores + i * stride, block.keys, 0.0F);
      for (int64_t first = 0; first < block.keys; first += kKeyChunk) add_values(i, first);
    } else {
      scale_row(row_of_result(i), p.value_depth, 1 / denominators[i], row_of_result(i));
    }
  }
}

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

void attend_few(const Attention& problem, const QueryBlock& block, Heads<float> result) {
  EBB_DISPATCH(attend_few)(problem, block, result);
}

}  // namespace ebb::kernels
#endif
