#include "cpu/attention/attention_scores.h"

#include <algorithm>
#include <cmath>

#include "cpu/simd/dispatch.h"

#include "cpu/simd/targets.h"

#include <hwy/highway.h>

#include "cpu/simd/lanes-inl.h"
#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using D = lanes::Tag;
using V = lanes::Floats;
using lanes::splat;
using math::kInfinity;

void scale_and_fill(float* row, int64_t length, const uint8_t* keep, int64_t step, float scale, float fill) {
  int64_t j = 0;
  for (; step == 1 && j + lanes::kCount <= length; j += lanes::kCount) {
    const hn::RebindToSigned<D> di;
    const auto flags = hn::PromoteTo(di, hn::LoadU(hn::Rebind<uint8_t, D>(), keep + j));
    const auto dropped = hn::RebindMask(D(), flags == hn::Zero(di));
    hn::StoreU(hn::IfThenElse(dropped, splat(fill), hn::LoadU(D(), row + j) * splat(scale)), D(), row + j);
  }
  for (; j < length; ++j) row[j] = keep[j * step] ? row[j] * scale : fill;
}

// Applies the scale and the masks, pads the row with minus infinity, and returns its largest score.
HWY_INLINE float mask_row(const Attention& problem, const ScoreBlock& block, int64_t index) {
  float* row = block.scores + index * block.stride;
  const int64_t query = block.first_row + index;
  float scale = problem.settings.scales_query() ? 1 : problem.settings.scale;
  if (problem.keep.data) {
    scale_and_fill(row, block.columns, problem.keep.row(block.batch, block.head, query),
                   problem.keep.column_stride, scale, problem.settings.fill);
    scale = 1;
  }
  const float* bias = problem.bias.data ? problem.bias.row(block.batch, block.head, query) : nullptr;
  if (bias && problem.bias.column_stride != 1) {
    for (int64_t j = 0; j < block.columns; ++j)
      row[j] = row[j] * scale + bias[j * problem.bias.column_stride];
    bias = nullptr;
    scale = 1;
  }
  const int64_t visible = problem.settings.causal ? query + 1 : block.columns + lanes::kCount;
  V largest = splat(-kInfinity);
  lanes::for_each(block.columns, [&](int64_t j, auto at) EBB_LAMBDA {
    V score = at.load(row + j) * splat(scale);
    if (bias) score = score + at.load(bias + j);
    if (j + lanes::kCount > visible) {
      score = score + lanes::Part{std::max<int64_t>(visible - j, 0)}.pad(hn::Zero(D()), -kInfinity);
    }
    score = at.pad(score, -kInfinity);
    hn::StoreU(score, D(), row + j);
    largest = hn::Max(largest, score);
  });
  return lanes::largest(largest);
}

}  // namespace

// Two sweeps over the rows, so that the latency of each row's reduction hides behind the next row.
void exponentiate_scores(const Attention& problem, ScoreBlock& block) {
  float shifts[kQueryBlock];
  for (int64_t i = 0; i < block.rows; ++i) {
    const float largest = mask_row(problem, block, i);
    shifts[i] = largest == -kInfinity ? 0 : largest;
  }
  const int64_t columns = block.columns;
  const ZeroedRows zeroed = problem.settings.zeroed;
  for (int64_t i = 0; i < block.rows; ++i) {
    float* row = block.scores + i * block.stride;
    const V shift = splat(shifts[i]);
    V sums = hn::Zero(D());
    for (int64_t j = 0; j < columns; j += lanes::kCount) {
      const V numerator = math::exp_flushed(hn::LoadU(D(), row + j) - shift);
      hn::StoreU(numerator, D(), row + j);
      sums = sums + numerator;
    }
    const float sum = lanes::sum(sums);
    block.factors[i] = 1 / sum;  // For a fully masked row that is infinite, and gives NaN.
    if (!(sum > 0) && (zeroed == ZeroedRows::kAll || (zeroed == ZeroedRows::kFullyMasked && sum == 0))) {
      std::fill_n(row, columns, 0.0F);
      block.factors[i] = 0;
    }
  }
}

void differentiate_scores(const Attention& problem, ScoreBlock& block, float* gradients) {
  const V scale = splat(problem.settings.scale);
  for (int64_t i = 0; i < block.rows; ++i) {
    float* row = block.scores + i * block.stride;
    float* gradient = gradients + i * block.stride;
    const V factor = splat(block.factors[i]);
    V sums = hn::Zero(D());
    lanes::for_each(block.columns, [&](int64_t j, auto at) EBB_LAMBDA {
      const V probability = at.pad(at.load(row + j) * factor, 0);
      hn::StoreU(probability, D(), row + j);
      sums = hn::MulAdd(probability, at.load(gradient + j), sums);
    });
    const V mean = hn::SumOfLanes(D(), sums);
    lanes::for_each(block.columns, [&](int64_t j, auto at) EBB_LAMBDA {
      hn::StoreU(hn::LoadU(D(), row + j) * scale * (at.load(gradient + j) - mean), D(), gradient + j);
    });
  }
}

void scale_rows(float* data, int64_t stride, int64_t rows, int64_t columns, const float* factors) {
  for (int64_t i = 0; i < rows; ++i, data += stride) {
    const V factor = splat(factors[i]);
    lanes::for_each(columns,
                    [&](int64_t j, auto at) EBB_LAMBDA { at.store(at.load(data + j) * factor, data + j); });
  }
}

bool is_moderate(Matrix matrix, int64_t rows, int64_t columns) {
  constexpr float kLimit = 1e12F;
  if (matrix.column_stride != 1) {
    matrix = matrix.transposed();
    std::swap(rows, columns);
  }
  if (matrix.column_stride != 1) return false;  // Always safe: callers then skip nothing.
  V total = hn::Zero(D());
  for (int64_t i = 0; i < rows; ++i) {
    const float* row = matrix.from(i, 0).data;
    lanes::for_each(columns,
                    [&](int64_t j, auto at) EBB_LAMBDA { total = total + hn::Abs(at.load(row + j)); });
  }
  return lanes::sum(total) < kLimit;
}

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

void exponentiate_scores(const Attention& problem, ScoreBlock& block) {
  EBB_DISPATCH(exponentiate_scores)(problem, block);
}

void differentiate_scores(const Attention& problem, ScoreBlock& block, float* gradients) {
  EBB_DISPATCH(differentiate_scores)(problem, block, gradients);
}

void scale_rows(float* data, int64_t stride, int64_t rows, int64_t columns, const float* factors) {
  EBB_DISPATCH(scale_rows)(data, stride, rows, columns, factors);
}

bool is_moderate(Matrix matrix, int64_t rows, int64_t columns) {
  return EBB_DISPATCH(is_moderate)(matrix, rows, columns);
}

}  // namespace ebb::kernels
#endif
