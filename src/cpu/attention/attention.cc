#include "cpu/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/allocator.h"
#include "core/arithmetic.h"
#include "core/threads/parallel.h"
#include "cpu/attention/query_block.h"
#include "cpu/costs.h"
#include "cpu/products/unpacked.h"

namespace ebb::kernels {
namespace {

Matrix matrix_of(const Heads<const float>& heads, int64_t batch, int64_t head, int64_t row = 0) {
  return {heads.row(batch, head, row), heads.row_stride, heads.column_stride};
}

// Cuts a head's queries into blocks of nearly equal width: four vectors are 2 + 2, not 3 + 1.
class Blocks {
 public:
  explicit Blocks(int64_t queries)
      : queries_(queries),
        lanes_(panel_lanes()),
        vectors_(ceil_div(queries, lanes_)),
        count_(ceil_div(vectors_, kBlockVectors)) {}

  int64_t count() const { return count_; }
  int64_t first_row(int64_t block) const { return std::min(block * vectors_ / count_ * lanes_, queries_); }

 private:
  int64_t queries_, lanes_, vectors_, count_;
};

// One worker's scratch, as offsets in floats. It never shrinks as a size grows.
struct Workspace {
  Workspace(const Attention& p, bool is_backward) {
    const int64_t width = std::min(packed_size(1, p.queries * p.group), kBlockVectors * panel_lanes());
    const int64_t depth = std::max(p.depth, p.value_depth);
    operand = take(packed_size(width, depth));
    sums = take((depth + kSpareRows) * width);
    masks = take(2 * kKeyChunk * width);
    scores = take(round_up(p.keys + kSpareRows, panel_lanes()) * width);
    if (is_backward) gradients = take((p.keys + kSpareRows) * width);
    panel = take(std::max(depth, width) * panel_width());
    if (!copies_keys(p)) return;
    key = take(packed_size(p.keys, p.depth));
    value = take(packed_size(p.keys, p.value_depth));
  }

  static bool copies_keys(const Attention& p) { return p.queries * p.group >= costs::kQueriesToGatherKeys; }

  int64_t take(int64_t floats) { return std::exchange(size, size + round_up(floats, kAlignment / 4)); }
  int64_t total_bytes() const { return thread_count() * size * static_cast<int64_t>(sizeof(float)); }
  float* base(std::byte* scratch, int worker) const {
    return reinterpret_cast<float*>(scratch) + worker * size;
  }

  int64_t size = 0;
  int64_t operand = 0, sums = 0, masks = 0, scores = 0, gradients = 0, panel = 0, key = 0, value = 0;
};

// The keys and values that a group of heads shares.
class KeyGroup {
 public:
  KeyGroup(const Attention& p, int64_t index, const Blocks& blocks, const Workspace& workspace,
           float* scratch)
      : batch(index / (p.heads / p.group)),
        head(index % (p.heads / p.group)),
        p_(p),
        blocks_(blocks),
        key_(gathered(p.key, p.depth, scratch + workspace.key)),
        value_(gathered(p.value, p.value_depth, scratch + workspace.value)),
        buffers_{scratch + workspace.operand, scratch + workspace.sums,      scratch + workspace.masks,
                 scratch + workspace.scores,  scratch + workspace.gradients, scratch + workspace.panel} {
    // Causal attention can skip the keys that its mask hides, whose weight is zero, unless one of them is so
    // large that the plain formula would give zero times infinity.
    may_skip_ = p.settings.causal && blocks.first_row(1) < p.keys && !p.bias.data && !p.keep.data &&
                std::abs(p.settings.scale) < 1e6F && is_moderate(key_, p.keys, p.depth) &&
                is_moderate(value_, p.keys, p.value_depth);
  }

  /// The group's blocks are numbered head by head.
  QueryBlock block(int64_t index) const {
    const int64_t row = blocks_.first_row(index % blocks_.count());
    const int64_t end = blocks_.first_row(index % blocks_.count() + 1);
    QueryBlock block{
        batch, head * p_.group + index / blocks_.count(), row, end - row, p_.keys, key_, value_, buffers_};
    if (may_skip_ && end < p_.keys &&
        is_moderate(matrix_of(p_.query, batch, block.head, row), block.rows, p_.depth))
      block.keys = end;
    return block;
  }

  const int64_t batch;
  const int64_t head;

 private:
  /// A head's rows lie between those of the other heads, and so compete for a few sets of the cache.
  Matrix gathered(const Heads<const float>& heads, int64_t depth, float* buffer) const {
    const Matrix matrix = matrix_of(heads, batch, head);
    const int64_t stride = packed_size(1, depth);
    if (!Workspace::copies_keys(p_) || (matrix.column_stride == 1 && matrix.row_stride <= stride))
      return matrix;
    pack_rows(matrix, p_.keys, depth, buffer, stride);
    return {buffer, stride};
  }

  const Attention& p_;
  const Blocks& blocks_;
  Matrix key_, value_;
  BlockBuffers buffers_;
  bool may_skip_;
};

/// The lone queries of heads that share their keys become the queries of one head, and so share a block.
void merge_shared_heads(Attention& p, Heads<float>& result) {
  if (p.queries != 1 || p.settings.causal) return;
  const auto merge = [&](auto& heads) {
    heads.row_stride = std::exchange(heads.head_stride, heads.head_stride * p.group);
  };
  merge(p.query);
  merge(p.bias);
  merge(p.keep);
  merge(result);
  p.heads /= p.group;
  p.queries = std::exchange(p.group, 1);
}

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
  const Blocks blocks(p.queries);
  const KeyGroup group(p, index, blocks, workspace, scratch);
  clear(gradients.key, group.batch, group.head, p.keys, p.depth);
  clear(gradients.value, group.batch, group.head, p.keys, p.value_depth);

  for (int64_t i = 0; i < p.group * blocks.count(); ++i) {
    QueryBlock block = group.block(i);
    const auto rows_of = [&](const auto& heads) {
      return matrix_of(heads, block.batch, block.head, block.first_row);
    };
    if (block.keys < p.keys && !is_moderate(rows_of(gradients.result), block.rows, p.value_depth))
      block.keys = p.keys;
    differentiate_block(p, block, gradients);

    const auto add_weighted = [&](Heads<float> target, const float* weights, Matrix rows, int64_t depth) {
      multiply_unpacked({.rows = block.keys,
                         .columns = depth,
                         .depth = block.rows,
                         .a = {weights, block.width()},
                         .c = target.row(group.batch, group.head, 0),
                         .c_stride = target.row_stride,
                         .accumulate = true},
                        rows, block.buffers.panel);
    };
    add_weighted(gradients.value, block.buffers.scores, rows_of(gradients.result), p.value_depth);
    add_weighted(gradients.key, block.buffers.gradients, rows_of(p.query), p.depth);
  }
}

}  // namespace

int64_t attention_scratch_bytes(const Attention& problem) { return Workspace(problem, false).total_bytes(); }

void attend(Attention p, Heads<float> result, std::byte* scratch) {
  merge_shared_heads(p, result);
  const Workspace workspace(p, false);
  const Blocks blocks(p.queries);
  const bool are_few = p.queries <= std::min(costs::kFewQueries, panel_lanes() - 1) &&
                       p.keys >= costs::kKeysPerFewQuery * p.queries && p.value.column_stride == 1;
  const int64_t groups = p.batches * p.heads / p.group;
  const int64_t group_blocks = p.group * blocks.count();
  // A thread that takes any part of a group must fetch all its keys, so groups are split only if they are
  // few.
  int64_t grain = grain_for(nanoseconds_per_query(p) * static_cast<double>(blocks.first_row(1) + 4));
  grain = groups >= 2 * thread_count() ? round_up(grain, group_blocks) : std::max(grain, group_blocks / 8);

  parallel_for(groups * group_blocks, grain, [&](int64_t begin, int64_t end, int worker) {
    float* base = workspace.base(scratch, worker);
    for (int64_t task = begin; task < end;) {
      const int64_t index = task / group_blocks;
      const KeyGroup group(p, index, blocks, workspace, base);
      for (; task < std::min(end, (index + 1) * group_blocks); ++task) {
        const QueryBlock block = group.block(task - index * group_blocks);
        are_few ? attend_few(p, block, result) : attend_block(p, block, result);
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
