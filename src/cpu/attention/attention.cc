#include "cpu/attention/attention.h"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.h"
#include "core/threads/parallel.h"
#include "cpu/attention/attention_scores.h"
#include "cpu/costs.h"
#include "cpu/products/micro/micro_kernel.h"

namespace ebb::kernels {
namespace {

constexpr int64_t kLineFloats = 16;

Matrix matrix_of(const Heads<const float>& heads, int64_t batch, int64_t head, int64_t row = 0) {
  return {heads.row(batch, head, row), heads.row_stride, heads.column_stride};
}

// The right-hand side of several products, packed once if that pays. The bits are the same either way.
class Factor {
 public:
  /// `rows` counts the rows of all the left-hand sides.
  Factor(int64_t rows, Matrix b, int64_t depth, int64_t columns, float* buffer)
      : b_(b),
        depth_(depth),
        columns_(columns),
        buffer_(buffer),
        is_packed_(rows > (b.column_stride == 1 ? costs::kRowsWithoutPacking : kFewForDots)) {
    if (is_packed_) pack_panels(b, depth, columns, buffer);
  }

  /// Runs `p` with this as its B. It may use just the first rows and columns.
  void multiply(PanelProduct p) const {
    const MicroKernel& kernel = micro_kernel(Arithmetic::kFloat32);
    const int64_t columns = p.columns;
    float* const c = p.c;
    for (int64_t j = 0; j < columns; j += kernel.panel_width) {
      p.columns = std::min(kernel.panel_width, columns - j);
      p.c = c + j;
      p.b = is_packed_ ? buffer_ + j * depth_ : buffer_;
      p.b_stride = kernel.panel_stride((is_packed_ ? columns_ : columns) - j);
      if (!is_packed_ && !kernel.use_unpacked_panel(b_.from(0, j), p))
        pack_rows(b_.from(0, j), p.depth, p.columns, buffer_, p.b_stride);
      kernel.multiply(p);
    }
  }

 private:
  Matrix b_;
  int64_t depth_, columns_;
  float* buffer_;
  bool is_packed_;
};

// One worker's scratch, as offsets in floats.
struct Workspace {
  Workspace(const Attention& p, bool is_backward) {
    const int64_t rows = std::min(p.queries, kQueryBlock);
    scores_stride = round_up(p.keys, kLineFloats) | kLineFloats;  // An odd count of lines uses every set.
    scores = take(rows * scores_stride);
    query_stride = round_up(p.depth, kLineFloats);
    scaled_query = take(rows * query_stride);
    key_columns = take(packed_size(p.depth, p.keys));
    if (!is_backward) {
      value_rows = take(packed_size(p.keys, p.value_depth));
      return;
    }
    score_gradients = take(rows * scores_stride);
    value_columns = take(packed_size(p.value_depth, p.keys));
    key_rows = take(packed_size(p.keys, p.depth));
    block_rows = take(packed_size(rows, std::max(p.depth, p.value_depth)));
  }

  int64_t take(int64_t floats) {
    const int64_t start = size;
    size += round_up(floats, kLineFloats);
    return start;
  }
  int64_t total_bytes() const { return thread_count() * size * static_cast<int64_t>(sizeof(float)); }
  float* base(std::byte* scratch, int worker) const {
    return reinterpret_cast<float*>(scratch) + worker * size;
  }

  int64_t size = 0, scores_stride = 0, query_stride = 0;
  int64_t scores = 0, scaled_query = 0, key_columns = 0, value_rows = 0;
  int64_t score_gradients = 0, value_columns = 0, key_rows = 0, block_rows = 0;
};

// The keys and values that a group of heads shares.
class KeyGroup {
 public:
  KeyGroup(const Attention& p, int64_t index, const Workspace& workspace, float* scratch)
      : batch(index / (p.heads / p.group)),
        head(index % (p.heads / p.group)),
        key(matrix_of(p.key, batch, head)),
        value(matrix_of(p.value, batch, head)),
        p_(p),
        workspace_(workspace),
        scratch_(scratch),
        key_columns_(p.queries * p.group, key.transposed(), p.depth, p.keys,
                     scratch + workspace.key_columns) {
    // Causal attention can skip the keys that its mask hides, whose weight is zero, unless one of them is so
    // large that the plain formula would give zero times infinity.
    may_skip_ = p.settings.causal && !p.bias.data && !p.keep.data && std::abs(p.settings.scale) < 1e6F &&
                is_moderate(key, p.keys, p.depth) && is_moderate(value, p.keys, p.value_depth);
  }

  /// The softmax's numerators for a block of queries of one of the group's heads.
  ScoreBlock score(int64_t member, int64_t row, bool needs_all_keys = false) const {
    ScoreBlock block{batch,
                     head * p_.group + member,
                     row,
                     std::min(kQueryBlock, p_.queries - row),
                     p_.keys,
                     scratch_ + workspace_.scores,
                     workspace_.scores_stride};
    Matrix query = matrix_of(p_.query, batch, block.head, row);
    if (p_.settings.scales_query()) query = scaled(query, block.rows);
    if (may_skip_ && !needs_all_keys && is_moderate(query, block.rows, p_.depth)) {
      block.columns = std::min(p_.keys, row + block.rows);
    }
    key_columns_.multiply({.rows = block.rows,
                           .columns = block.columns,
                           .depth = p_.depth,
                           .a = query,
                           .c = block.scores,
                           .c_stride = block.stride});
    exponentiate_scores(p_, block);
    return block;
  }

  const int64_t batch;
  const int64_t head;
  const Matrix key;
  const Matrix value;

 private:
  Matrix scaled(Matrix query, int64_t rows) const {
    float* const copy = scratch_ + workspace_.scaled_query;
    float factors[kQueryBlock];
    std::fill_n(factors, rows, p_.settings.scale);
    pack_rows(query, rows, p_.depth, copy, workspace_.query_stride);
    scale_rows(copy, workspace_.query_stride, rows, p_.depth, factors);
    return {copy, workspace_.query_stride};
  }

  const Attention& p_;
  const Workspace& workspace_;
  float* scratch_;
  Factor key_columns_;
  bool may_skip_;
};

double nanoseconds_per_query(const Attention& p) {
  return static_cast<double>(p.keys) * static_cast<double>(p.depth + p.value_depth + 16) /
             costs::kProductMacsPerNanosecond +
         10;
}

void clear(Heads<float> heads, int64_t batch, int64_t head, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; ++i) std::fill_n(heads.row(batch, head, i), columns, 0.0F);
}

void differentiate_group(const Attention& p, const AttentionGradients& gradients, int64_t index,
                         const Workspace& workspace, float* scratch) {
  const KeyGroup group(p, index, workspace, scratch);
  const int64_t batch = group.batch;
  const Matrix score_gradients{scratch + workspace.score_gradients, workspace.scores_stride};
  const Factor value_columns(p.queries * p.group, group.value.transposed(), p.value_depth, p.keys,
                             scratch + workspace.value_columns);
  const Factor key_rows(p.queries * p.group, group.key, p.keys, p.depth, scratch + workspace.key_rows);
  clear(gradients.key, batch, group.head, p.keys, p.depth);
  clear(gradients.value, batch, group.head, p.keys, p.value_depth);

  for (int64_t member = 0; member < p.group; ++member) {
    const int64_t head = group.head * p.group + member;
    for (int64_t row = 0; row < p.queries; row += kQueryBlock) {
      const int64_t rows = std::min(kQueryBlock, p.queries - row);
      const Matrix incoming = matrix_of(gradients.result, batch, head, row);
      ScoreBlock block =
          group.score(member, row, p.settings.causal && !is_moderate(incoming, rows, p.value_depth));
      value_columns.multiply({.rows = rows,
                              .columns = block.columns,
                              .depth = p.value_depth,
                              .a = incoming,
                              .c = scratch + workspace.score_gradients,
                              .c_stride = block.stride});
      differentiate_scores(p, block, scratch + workspace.score_gradients);
      for (int64_t i = 0; gradients.bias.data && i < rows; ++i) {
        const float* const scaled = score_gradients.from(i, 0).data;
        std::transform(scaled, scaled + block.columns, gradients.bias.row(batch, head, row + i),
                       [scale = p.settings.scale](float x) { return x / scale; });
      }
      key_rows.multiply({.rows = rows,
                         .columns = p.depth,
                         .depth = block.columns,
                         .a = score_gradients,
                         .c = gradients.query.row(batch, head, row),
                         .c_stride = gradients.query.row_stride});

      // target += weights^T operand
      const auto accumulate = [&](Heads<float> target, Matrix weights, Matrix operand, int64_t columns) {
        const Factor factor(block.columns, operand, rows, columns, scratch + workspace.block_rows);
        factor.multiply({.rows = block.columns,
                         .columns = columns,
                         .depth = rows,
                         .a = weights.transposed(),
                         .c = target.row(batch, group.head, 0),
                         .c_stride = target.row_stride,
                         .accumulate = true});
      };
      accumulate(gradients.value, {block.scores, block.stride}, incoming, p.value_depth);
      accumulate(gradients.key, score_gradients, matrix_of(p.query, batch, head, row), p.depth);
    }
  }
}

}  // namespace

int64_t attention_scratch_bytes(const Attention& problem) { return Workspace(problem, false).total_bytes(); }

void attend(const Attention& p, Heads<float> result, std::byte* scratch) {
  const Workspace workspace(p, false);
  const int64_t groups = p.batches * p.heads / p.group;
  const int64_t head_blocks = ceil_div(p.queries, kQueryBlock);
  const int64_t group_blocks = p.group * head_blocks;
  // A thread that takes any part of a group must pack all its keys, so groups are split only if they are few.
  int64_t grain =
      grain_for(nanoseconds_per_query(p) * static_cast<double>(std::min(p.queries + 4, kQueryBlock)));
  grain = groups >= 2 * thread_count() ? round_up(grain, group_blocks) : std::max(grain, group_blocks / 8);

  parallel_for(groups * group_blocks, grain, [&](int64_t begin, int64_t end, int worker) {
    float* base = workspace.base(scratch, worker);
    for (int64_t task = begin; task < end;) {
      const int64_t index = task / group_blocks;
      const KeyGroup group(p, index, workspace, base);
      const Factor value_rows(p.queries * p.group, group.value, p.keys, p.value_depth,
                              base + workspace.value_rows);
      for (; task < std::min(end, (index + 1) * group_blocks); ++task) {
        const ScoreBlock block =
            group.score(task % group_blocks / head_blocks, task % head_blocks * kQueryBlock);
        float* out = result.row(block.batch, block.head, block.first_row);
        value_rows.multiply({.rows = block.rows,
                             .columns = p.value_depth,
                             .depth = block.columns,
                             .a = {block.scores, block.stride},
                             .c = out,
                             .c_stride = result.row_stride});
        scale_rows(out, result.row_stride, block.rows, p.value_depth, block.factors);
      }
    }
  });
}

int64_t attention_backward_scratch_bytes(const Attention& problem) {
  return Workspace(problem, true).total_bytes();
}

// One thread sums the gradients of a group's keys, which fixes the order.
void attend_backward(const Attention& p, const AttentionGradients& gradients, std::byte* scratch) {
  const Workspace workspace(p, true);
  const int64_t grain = grain_for(2.5 * nanoseconds_per_query(p) * static_cast<double>(p.queries * p.group));
  parallel_for(p.batches * p.heads / p.group, grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t index = begin; index < end; ++index) {
      differentiate_group(p, gradients, index, workspace, workspace.base(scratch, worker));
    }
  });
}

}  // namespace ebb::kernels
