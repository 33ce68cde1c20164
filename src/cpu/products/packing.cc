// Copies and transposes float32 matrices: into the layout of a panel, or straight into the registers of a
// tile.

#include <algorithm>

#include "cpu/products/panel.h"
#include "cpu/simd/dispatch.h"
#include "platform/once.h"

#include "cpu/simd/targets.h"

#include <hwy/highway.h>

#include "cpu/products/micro/tile-inl.h"
#include "cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using D = lanes::Tag;
using V = lanes::Floats;

void copy_rows(Matrix source, int64_t rows, int64_t columns, float* target, int64_t stride) {
  for (int64_t i = 0; i < rows; ++i, target += stride) {
    const float* row = source.from(i, 0).data;
    lanes::for_each(columns,
                    [&](int64_t j, auto at) EBB_LAMBDA { hn::StoreU(at.load(row + j), D(), target + j); });
  }
}

// A square takes `access.count` rows, of which the source has at least so many.
void transpose_squares(Matrix source, int64_t rows, int64_t columns, auto access, float* target,
                       int64_t stride) {
  for (int64_t j = 0; j < columns; j += lanes::kCount) {
    const int64_t width = std::min(lanes::kCount, columns - j);
    for (int64_t next = 0; next < rows; next += lanes::kCount) {
      const int64_t i = std::min(next, rows - access.count);  // The last square overlaps the one before it.
      V square[lanes::kCount];
      lanes::load_transposed(source.from(i, j).data, source.column_stride, width, access, square);
#pragma GCC unroll 16
      for (int64_t n = 0; n < lanes::kCount; ++n) {
        if (n < access.count) hn::StoreU(square[n], D(), target + (i + n) * stride + j);
      }
    }
  }
}

template <int kRows>
void multiply_transposed_rows(const PanelProduct& p) {
  const Matrix b{p.b_floats(), 1, p.b_column_stride};
  Tile<kRows, kPanelVectors> tile;
  tile.start(p, 0);
  // The CPU does not fetch so many columns ahead by itself, so the next panel is fetched in the order in
  // which it lies. The address is an integer, since that panel may not exist.
  const auto column_step = static_cast<uintptr_t>(p.b_column_stride) * sizeof(float);
  const auto column_bytes = static_cast<uintptr_t>(p.depth) * sizeof(float);
  uintptr_t next_column = reinterpret_cast<uintptr_t>(p.b) + kPanelVectors * kLanes * column_step,
            fetched = 0;
  // Adds the steps of one square from `first` on, for the v-th vector of columns.
  const auto add_square = [&](int v, int64_t k, int64_t first) EBB_LAMBDA {
    for (int64_t line = 0; line < kLanes * kLanes / kLineFloats; ++line) {
      __builtin_prefetch(reinterpret_cast<const void*>(next_column + fetched), 0, 2);
      if ((fetched += kLineBytes) < column_bytes) continue;
      next_column += column_step;
      fetched = 0;
    }
    V square[kLanes];
    lanes::load_transposed(b.from(k, v * kLanes).data, b.column_stride, kLanes, lanes::Whole(), square);
    EBB_UNROLLED for (int64_t n = 0; n < kLanes; ++n) {
      EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
        V& sum = tile.sums[r][v];
        if (n >= first) sum = hn::MulAdd(lanes::splat(p.a.from(r, 0).data[k + n]), square[n], sum);
      }
    }
  };
  // A cache line is used up before other columns are read, since they may all compete for one set of the
  // cache.
  int64_t k = 0;
  for (; k + kLineFloats <= p.depth; k += kLineFloats) {
    EBB_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
      EBB_UNROLLED for (int64_t i = 0; i < kLineFloats; i += kLanes) add_square(v, k + i, 0);
    }
  }
  for (; k < p.depth; k += kLanes) {
    const int64_t start = std::min(k, p.depth - kLanes);  // The last square overlaps the one before it.
    EBB_UNROLLED for (int v = 0; v < kPanelVectors; ++v) add_square(v, start, k - start);
  }
  tile.finish(p, 0, nullptr, lanes::Whole());
  finish_slow_part(p, 0, kRows);
}

}  // namespace

void multiply_transposed(const PanelProduct& p) {
  p.rows == 1 ? multiply_transposed_rows<1>(p) : multiply_transposed_rows<2>(p);
}

void pack_rows(Matrix source, int64_t rows, int64_t columns, float* target, int64_t stride) {
  if (source.column_stride == 1) return copy_rows(source, rows, columns, target, stride);
  if (source.row_stride == 1 && rows >= lanes::kCount)
    return transpose_squares(source, rows, columns, lanes::Whole(), target, stride);
  if (source.row_stride == 1 && rows >= 4)
    return transpose_squares(source, rows, columns, lanes::Part{rows}, target, stride);
  for (int64_t i = 0; i < rows; ++i, target += stride) {
    if (columns % lanes::kCount != 0)
      hn::StoreU(hn::Zero(D()), D(), target + columns / lanes::kCount * lanes::kCount);
    for (int64_t j = 0; j < columns; ++j) target[j] = *source.from(i, j).data;
  }
}

bool are_finite(const float* values, int64_t count) {
  auto is_bad = hn::FirstN(D(), 0);
  lanes::for_each(count, [&](int64_t i, auto at) EBB_LAMBDA {
    is_bad = hn::Or(is_bad, hn::Not(hn::IsFinite(at.load(values + i))));
  });
  return hn::AllFalse(D(), is_bad);
}

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

int64_t panel_stride(int64_t remaining) { return std::min(panel_width(), packed_size(1, remaining)); }

int64_t packed_size(int64_t depth, int64_t columns) {
  const int64_t lanes = panel_lanes();  // A power of two.
  return depth * ((columns + lanes - 1) & -lanes);
}

void pack_rows(Matrix source, int64_t rows, int64_t columns, float* target, int64_t stride) {
  const auto kernel = once([] { return EBB_DISPATCH(pack_rows); });
  kernel(source, rows, columns, target, stride);
}

void pack_panels(Matrix b, int64_t depth, int64_t columns, float* packed) {
  const int64_t width = panel_width();
  for (int64_t j = 0; j < columns; j += width) {
    pack_rows(b.from(0, j), depth, std::min(width, columns - j), packed + j * depth,
              panel_stride(columns - j));
  }
}

bool are_finite(const float* values, int64_t count) { return EBB_DISPATCH(are_finite)(values, count); }

}  // namespace ebb::kernels
#endif
