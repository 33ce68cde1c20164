#include "cpu/attention/query_block.h"

#include <algorithm>
#include <utility>

#include "cpu/products/micro/prefetcher.h"
#include "cpu/simd/dispatch.h"

#include "cpu/simd/targets.h"

#include <hwy/highway.h>

#include "cpu/simd/math-inl.h"
#include "cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

using lanes::kCount;
using math::kInfinity;

HWY_INLINE Floats load(const float* from) { return lanes::Whole().load(from); }
HWY_INLINE void store(Floats v, float* to) { lanes::Whole().store(v, to); }

/// The opposite of `pack_rows` on a transposed matrix. It writes nothing beside the target's elements.
void store_transposed(const float* source, int64_t width, int64_t rows, int64_t columns, float* target,
                      int64_t stride) {
  const auto store_square = [&](int64_t row, int64_t column, auto at) EBB_LAMBDA {
    Floats square[kCount];
    lanes::load_transposed(source + column * width + row, width, at.count, lanes::Whole(), square);
    EBB_UNROLLED for (int64_t i = 0; i < kCount; ++i) {
      if (row + i < rows) at.store(square[i], target + (row + i) * stride + column);
    }
  };
  for (int64_t row = 0; row < rows; row += kCount) {
    if (columns < kCount) {
      store_square(row, 0, lanes::Part{columns});
      continue;
    }
    // The last square overlaps the one before it.
    for (int64_t j = 0; j < columns; j += kCount)
      store_square(row, std::min(j, columns - kCount), lanes::Whole());
  }
}

Matrix as_floats(const float* mask, int64_t row_stride, int64_t column_stride, int64_t, int64_t, float*) {
  return {mask, row_stride, column_stride};
}

Matrix as_floats(const uint8_t* mask, int64_t row_stride, int64_t column_stride, int64_t rows, int64_t keys,
                 float* buffer) {
  for (int64_t i = 0; i < rows; ++i, mask += row_stride) {
    float* const row = buffer + i * kKeyChunk;
    int64_t j = 0;
    for (; column_stride == 1 && j + kCount <= keys; j += kCount) {
      const auto flags = hn::LoadU(hn::Rebind<uint8_t, lanes::Tag>(), mask + j);
      store(hn::ConvertTo(lanes::Tag(), hn::PromoteTo(hn::RebindToSigned<lanes::Tag>(), flags)), row + j);
    }
    for (; j < keys; ++j) row[j] = mask[j * column_stride];
  }
  return {buffer, kKeyChunk};
}

template <int kVectors>
class Block {
 public:
  HWY_INLINE Block(const Attention& problem, const QueryBlock& block)
      : p_(problem), block_(block), buffers_(block.buffers) {}

  void attend(Heads<float> result) {
    score();
    const auto add_values = [&](int64_t first, int64_t keys) EBB_LAMBDA {
      add_weighted(block_.value, p_.value_depth, buffers_.scores, first, keys);
    };
    for_each_chunk([&](int64_t first, int64_t keys) EBB_LAMBDA {
      exponentiate(first, keys);
      add_values(first, keys);
    });
    if (zero_undefined_queries()) for_each_chunk(add_values);
    normalize(buffers_.sums, p_.value_depth);
    store_sums(result, p_.value_depth);
  }

  void differentiate(const AttentionGradients& gradients) {
    score();
    for_each_chunk([&](int64_t first, int64_t keys) EBB_LAMBDA { exponentiate(first, keys); });
    zero_undefined_queries();
    normalize(buffers_.scores, block_.keys);
    load_operand(gradients.result, p_.value_depth);
    multiply(block_.value, block_.keys, p_.value_depth, buffers_.operand, buffers_.gradients, false);

    const float* const probabilities = buffers_.scores;
    PerQuery mean(0);
    for_each_chunk([&](int64_t first, int64_t keys) EBB_LAMBDA {
      PerQuery sums(0);
      for_each(buffers_.gradients + first * kWidth, keys,
               [&](Floats gradient, int64_t key, int v) EBB_LAMBDA {
                 sums[v] =
                     hn::MulAdd(load(probabilities + (first + key) * kWidth + v * kCount), gradient, sums[v]);
               });
      mean.add(sums);
    });
    const Floats scale = splat(gradients.bias.data ? 1 : p_.settings.scale);
    transform(buffers_.gradients, block_.keys, [&](Floats gradient, int64_t key, int v) EBB_LAMBDA {
      return load(probabilities + key * kWidth + v * kCount) * (gradient - mean[v]) * scale;
    });
    if (gradients.bias.data) {
      store_transposed(buffers_.gradients, kWidth, block_.rows, block_.keys, first_row_of(gradients.bias),
                       gradients.bias.row_stride);
      scale_by(p_.settings.scale, buffers_.gradients, block_.keys);
    }
    for_each_chunk([&](int64_t first, int64_t keys)
                       EBB_LAMBDA { add_weighted(block_.key, p_.depth, buffers_.gradients, first, keys); });
    store_sums(gradients.query, p_.depth);
  }

 private:
  static constexpr int64_t kWidth = kVectors * kCount;
  /// A tile has at least the eight sums that hide the latency of a multiply-add, and fits the registers.
  static constexpr int kRows = kVectors == 1 || HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 8 : 4;
  static_assert(kRows <= kSpareRows + 1);

  /// A number for each query.
  struct PerQuery {
    HWY_INLINE explicit PerQuery(float value) {
      EBB_UNROLLED for (Floats& vector : vectors) vector = splat(value);
    }
    HWY_INLINE Floats& operator[](int v) { return vectors[v]; }
    HWY_INLINE void add(const PerQuery& other) {
      EBB_UNROLLED for (int v = 0; v < kVectors; ++v) vectors[v] = vectors[v] + other.vectors[v];
    }

    Floats vectors[kVectors];
  };

  /// Calls `f(vector, row, index of the vector in its row)` for the first rows of a buffer.
  HWY_INLINE static void for_each(const float* buffer, int64_t rows, const auto& f) {
    for (int64_t row = 0; row < rows; ++row) {
      EBB_UNROLLED for (int v = 0; v < kVectors; ++v) f(load(buffer + row * kWidth + v * kCount), row, v);
    }
  }

  /// The same, and stores what `f` returns.
  HWY_INLINE static void transform(float* buffer, int64_t rows, const auto& f) {
    for_each(buffer, rows, [&](Floats x, int64_t row, int v) EBB_LAMBDA {
      store(f(x, row, v), buffer + row * kWidth + v * kCount);
    });
  }

  HWY_INLINE void for_each_chunk(const auto& f) const {
    for (int64_t first = 0; first < block_.keys; first += kKeyChunk)
      f(first, std::min(kKeyChunk, block_.keys - first));
  }

  template <class T>
  HWY_INLINE T* first_row_of(const Heads<T>& heads) const {
    return heads.row(block_.batch, block_.head, block_.first_row);
  }

  /// c = a b or c += a b, for buffers b and c. The last tile repeats the last row of a into the spare rows.
  HWY_NOINLINE static void multiply(Matrix a, int64_t rows, int64_t depth, const float* b, float* c,
                                    bool accumulate) {
    for (int64_t row = 0; row < rows; row += kRows, c += kRows * kWidth) {
      const float* a_rows[kRows];
      Floats sums[kRows][kVectors];
      EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
        a_rows[r] = a.from(std::min(row + r, rows - 1), 0).data;
        EBB_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = splat(0);
      }
      int64_t k = 0;
      for (const float* b_row = b; b_row != b + depth * kWidth; b_row += kWidth, k += a.column_stride) {
        Floats b_vectors[kVectors];
        EBB_UNROLLED for (int v = 0; v < kVectors; ++v) b_vectors[v] = load(b_row + v * kCount);
        EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
          const Floats element = splat(a_rows[r][k]);
          EBB_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] =
              hn::MulAdd(element, b_vectors[v], sums[r][v]);
        }
      }
      EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
        EBB_UNROLLED for (int v = 0; v < kVectors; ++v) {
          float* const to = c + r * kWidth + v * kCount;
          store(accumulate ? sums[r][v] + load(to) : sums[r][v], to);
        }
      }
    }
  }

  HWY_INLINE static void scale_by(float factor, float* buffer, int64_t rows) {
    transform(buffer, rows, [&](Floats x, int64_t, int) EBB_LAMBDA { return x * splat(factor); });
  }

  void load_operand(const Heads<const float>& heads, int64_t depth) const {
    kernels::pack_rows({first_row_of(heads), heads.column_stride, heads.row_stride}, depth, block_.rows,
                       buffers_.operand, kWidth);
  }

  void store_sums(const Heads<float>& heads, int64_t depth) const {
    store_transposed(buffers_.sums, kWidth, block_.rows, depth, first_row_of(heads), heads.row_stride);
  }

  /// Adds to each query's sums a chunk of the rows of `matrix`, times that query's weights.
  HWY_INLINE void add_weighted(Matrix matrix, int64_t depth, const float* weights, int64_t first,
                               int64_t keys) const {
    multiply(matrix.from(first, 0).transposed(), depth, keys, weights + first * kWidth, buffers_.sums,
             first > 0);
  }

  /// Replaces each score of a chunk by `combine(score, mask)`.
  template <class T>
  HWY_INLINE void apply_mask(const Heads<const T>& mask, int64_t first, int64_t keys,
                             const auto& combine) const {
    float* const scores = buffers_.scores + first * kWidth;
    const int64_t step = mask.column_stride;
    const T* const from = first_row_of(mask) + first * step;
    if (mask.row_stride == 0) {
      return transform(scores, keys, [&](Floats score, int64_t key, int) EBB_LAMBDA {
        return combine(score, splat(static_cast<float>(from[key * step])));
      });
    }
    float* const turned = buffers_.masks;
    const Matrix floats =
        as_floats(from, mask.row_stride, step, block_.rows, keys, turned + kKeyChunk * kWidth);
    kernels::pack_rows(floats.transposed(), keys, block_.rows, turned, kWidth);
    transform(scores, keys, [&](Floats score, int64_t key, int v) EBB_LAMBDA {
      return combine(score, load(turned + key * kWidth + v * kCount));
    });
  }

  HWY_INLINE void mask_chunk(int64_t first, int64_t keys) const {
    const AttentionSettings& settings = p_.settings;
    if (settings.scales_scores()) scale_by(settings.scale, buffers_.scores + first * kWidth, keys);
    if (p_.keep.data) {
      apply_mask(p_.keep, first, keys, [fill = settings.fill](Floats score, Floats keep) EBB_LAMBDA {
        return hn::IfThenElse(keep == splat(0), splat(fill), score);
      });
    }
    if (p_.bias.data)
      apply_mask(p_.bias, first, keys, [](Floats score, Floats bias) EBB_LAMBDA { return score + bias; });
    const int64_t future = std::max(first, block_.first_row + 1);
    if (!settings.causal || future >= first + keys) return;
    transform(buffers_.scores + future * kWidth, first + keys - future,
              [before = future - block_.first_row](Floats score, int64_t key, int v) EBB_LAMBDA {
                const lanes::Part earlier{std::clamp<int64_t>(before + key - v * kCount, 0, kCount)};
                return score + earlier.pad(splat(-kInfinity), 0);
              });
  }

  /// Computes the masked scores, and each query's largest.
  HWY_NOINLINE void score() {
    load_operand(p_.query, p_.depth);
    if (p_.settings.scales_query()) scale_by(p_.settings.scale, buffers_.operand, p_.depth);
    for_each_chunk([&](int64_t first, int64_t keys) EBB_LAMBDA {
      float* const scores = buffers_.scores + first * kWidth;
      multiply(block_.key.from(first, 0), keys, p_.depth, buffers_.operand, scores, false);
      mask_chunk(first, keys);
      PerQuery largest = largest_;
      for_each(scores, keys,
               [&](Floats score, int64_t, int v) EBB_LAMBDA { largest[v] = hn::Max(largest[v], score); });
      largest_ = largest;
    });
  }

  /// Turns a chunk of the scores into the softmax's numerators.
  HWY_NOINLINE void exponentiate(int64_t first, int64_t keys) {
    PerQuery shifts = largest_, sums(0);
    transform(buffers_.scores + first * kWidth, keys, [&](Floats score, int64_t, int v) EBB_LAMBDA {
      const Floats numerator = math::exp_flushed(score - shifts[v]);
      sums[v] = sums[v] + numerator;
      return numerator;
    });
    denominators_.add(sums);
  }

  /// Gives weights of zero to the queries that the settings zero, and says whether a numerator changed.
  HWY_NOINLINE bool zero_undefined_queries() {
    bool has_changed = false;
    for (int v = 0; v < kVectors; ++v) {
      if (hn::AllTrue(lanes::Tag(), denominators_[v] > splat(0))) continue;
      float sums[kCount];
      store(denominators_[v], sums);
      for (int64_t lane = 0; lane < kCount; ++lane) {
        if (!p_.settings.zeroes(sums[lane]) || std::exchange(sums[lane], 1) == 0) continue;
        for (int64_t key = 0; key < block_.keys; ++key) buffers_.scores[key * kWidth + v * kCount + lane] = 0;
        has_changed = true;
      }
      denominators_[v] = load(sums);
    }
    return has_changed;
  }

  /// Divides by the softmax's denominators. That of a fully masked query is zero, and gives NaN.
  HWY_INLINE void normalize(float* buffer, int64_t rows) {
    PerQuery factors(0);
    EBB_UNROLLED for (int v = 0; v < kVectors; ++v) factors[v] = splat(1) / denominators_[v];
    transform(buffer, rows, [&](Floats x, int64_t, int v) EBB_LAMBDA { return x * factors[v]; });
  }

  const Attention& p_;
  const QueryBlock& block_;
  const BlockBuffers buffers_;
  PerQuery largest_{kLeastShift};
  PerQuery denominators_{0};
};

HWY_INLINE void with_block(const Attention& problem, const QueryBlock& block, const auto& f) {
  static_assert(kBlockVectors == 3);
  if (block.rows <= kCount) return f(Block<1>(problem, block));
  return block.rows <= 2 * kCount ? f(Block<2>(problem, block)) : f(Block<3>(problem, block));
}

}  // namespace

void attend_block(const Attention& problem, const QueryBlock& block, Heads<float> result) {
  with_block(problem, block, [&](auto&& sized) EBB_LAMBDA { sized.attend(result); });
}

void differentiate_block(const Attention& problem, const QueryBlock& block,
                         const AttentionGradients& gradients) {
  with_block(problem, block, [&](auto&& sized) EBB_LAMBDA { sized.differentiate(gradients); });
}

bool is_moderate(Matrix matrix, int64_t rows, int64_t columns) {
  constexpr float kLimit = 1e12F;
  if (matrix.column_stride != 1) {
    matrix = matrix.transposed();
    std::swap(rows, columns);
  }
  if (matrix.column_stride != 1) return false;  // Always safe: callers then skip nothing.
  Floats total = splat(0);
  for (int64_t i = 0; i < rows; ++i) {
    const float* row = matrix.from(i, 0).data;
    Floats sums = splat(0);
    lanes::for_each(columns, [&](int64_t j, auto at) EBB_LAMBDA { sums = sums + hn::Abs(at.load(row + j)); });
    total = total + sums;
  }
  return lanes::sum(total) < kLimit;
}

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

void attend_block(const Attention& problem, const QueryBlock& block, Heads<float> result) {
  EBB_DISPATCH(attend_block)(problem, block, result);
}

void differentiate_block(const Attention& problem, const QueryBlock& block,
                         const AttentionGradients& gradients) {
  EBB_DISPATCH(differentiate_block)(problem, block, gradients);
}

bool is_moderate(Matrix matrix, int64_t rows, int64_t columns) {
  return EBB_DISPATCH(is_moderate)(matrix, rows, columns);
}

}  // namespace ebb::kernels
#endif
