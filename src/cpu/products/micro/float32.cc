// The float32 micro-kernel. Each step broadcasts an element of every row of A, and multiplies a row of B by
// it.

#include <array>
#include <cstdlib>
#include <utility>

#include "cpu/costs.h"
#include "cpu/products/micro/micro_kernel.h"
#include "cpu/simd/dispatch.h"
#include "platform/once.h"

#include "cpu/simd/targets.h"

#include "cpu/products/micro/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kWidth = kPanelVectors * kLanes;
// A narrower tile is taller, or it would have too few sums to hide the latency of a multiply-add.
constexpr int tile_rows(int vectors) { return vectors < kPanelVectors ? 8 : kTileRows; }
// Each step fetches half a row of the next panel, so it takes two tiles to fetch it all.
template <int kVectors>
using PanelPrefetcher = Prefetcher<ceil_div(kVectors* kLanes * sizeof(float), 2 * kLineBytes)>;

template <bool kPrefetches, int kRows, int kVectors>
HWY_INLINE void multiply(Tile<kRows, kVectors>& tile, const PanelProduct& p, int64_t row,
                         PanelPrefetcher<kVectors>& prefetcher) {
  const float* b = p.b_floats();
  const int64_t a_step = p.a.column_stride;
  const int64_t b_stride = p.b_stride;
  for (int64_t segment = 0; segment < p.segments; ++segment) {
    const float* a[kRows];
    if (p.a_rows) {
      EBB_UNROLLED for (int r = 0; r < kRows; ++r) a[r] = p.a_rows[segment * p.rows + row + r];
    } else {
      a[0] = p.a.from(row, 0).data;
      EBB_UNROLLED for (int r = 1; r < kRows; ++r) a[r] = a[r - 1] + p.a.row_stride;
    }
    for (int64_t left = p.depth, k = 0; left > 0; --left, k += a_step, b += b_stride) {
      V b_row[kVectors];
      EBB_UNROLLED for (int v = 0; v < kVectors; ++v) b_row[v] = hn::LoadU(D(), b + v * kLanes);
      if constexpr (kPrefetches) prefetcher.advance();
      EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
        const V a_element = hn::Set(D(), a[r][k]);
        EBB_UNROLLED for (int v = 0; v < kVectors; ++v) {
          tile.sums[r][v] = hn::MulAdd(a_element, b_row[v], tile.sums[r][v]);
        }
      }
    }
  }
}

// Rows of A that are at most a cache line long and further apart than that, as in a piece of a split. The CPU
// does not fetch them ahead, and a tile has too little arithmetic to hide the wait.
bool has_scattered_rows(const PanelProduct& p) {
  return !p.a_rows && p.depth > 0 && p.depth <= kLineFloats && p.a.row_stride > kLineFloats &&
         p.rows * p.a.row_stride > costs::kCachedRowsFloats;
}

template <int kRows>
HWY_INLINE void prefetch_rows(const PanelProduct& p, int64_t row) {
  EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
    __builtin_prefetch(p.a.from(row + r, 0).data);
    __builtin_prefetch(p.a.from(row + r, p.depth - 1).data);
  }
}

template <int kRows, int kVectors>
void multiply_tiles(const PanelProduct& p, int64_t row, int64_t count, const float* b_scales,
                    PanelPrefetcher<kVectors>& shared) {
  PanelPrefetcher<kVectors> prefetcher = shared;
  constexpr int64_t kTilesAhead = 4;
  const bool is_scattered = has_scattered_rows(p);
  SlowPart slow_part(row);
  for (; count > 0; --count, row += kRows) {
    // Never past the end, where fetching from an unmapped page costs a walk of the page tables each time.
    if (is_scattered && count > kTilesAhead) prefetch_rows<kRows>(p, row + kTilesAhead * kRows);
    Tile<kRows, kVectors> tile;
    tile.start(p, row);
    if (p.upcoming_bytes > 0) {
      multiply<true>(tile, p, row, prefetcher);
    } else {
      multiply<false>(tile, p, row, prefetcher);
    }
    // Products with many rows have no tiles that are much shorter than a full one.
    tile.template finish<(kRows >= tile_rows(kVectors) - 1)>(p, row, b_scales);
    slow_part.reach(p, row + kRows);
  }
  slow_part.flush(p, row);
  shared = prefetcher;
}

template <int kVectors>
void multiply_rows(const PanelProduct& p, const float* b_scales) {
  static constexpr auto kByHeight = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&multiply_tiles<kIndex + 1, kVectors>...};
  }(std::make_integer_sequence<int, tile_rows(kVectors)>());
  const int64_t tiles = ceil_div(p.rows, tile_rows(kVectors));
  PanelPrefetcher<kVectors> prefetcher(p, tiles * p.segments * p.depth);

  // Sixteen rows are 6 + 5 + 5, not 6 + 6 + 4.
  const int64_t height = ceil_div(p.rows, tiles);
  const int64_t short_tiles = tiles * height - p.rows;
  const int64_t tall_tiles = tiles - short_tiles;
  kByHeight[height - 1](p, 0, tall_tiles, b_scales, prefetcher);
  if (short_tiles > 0) kByHeight[height - 2](p, tall_tiles * height, short_tiles, b_scales, prefetcher);
}

}  // namespace

void multiply_scaled(const PanelProduct& p, const float* b_scales) {
  static constexpr auto kByWidth = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&multiply_rows<kIndex + 1>...};
  }(std::make_integer_sequence<int, kPanelVectors>());
  if (p.rows > 0 && p.columns > 0) kByWidth[ceil_div(p.columns, kLanes) - 1](p, b_scales);
}

void multiply_float32(const PanelProduct& p) {
  p.b_column_stride == 1 ? multiply_scaled(p, nullptr) : multiply_transposed(p);
}

namespace {

/// With sixteen registers a panel is two vectors wide, and one row of it is too few sums to hide the latency
/// of a multiply-add. So a lone row takes several panels side by side.
constexpr int kRowPanels = kPanelVectors == 2 && kLanes > 1 ? 4 : 1;

void multiply_lone_row(const PanelProduct& p) {
  const int64_t panel_step = p.panel_bytes / int64_t{sizeof(float)};
  const float *a = p.a.data, *b = p.b_floats();
  Tile<1, kRowPanels * kPanelVectors> tile;
  tile.start(p, 0);
  for (int64_t k = 0; k < p.depth; ++k, b += kWidth) {
    const V a_element = hn::Set(D(), a[k * p.a.column_stride]);
    tile.for_each(lanes::Whole(), [&](V& sum, int, int64_t j, auto at) EBB_LAMBDA {
      sum = hn::MulAdd(a_element, at.load(b + j / kWidth * panel_step + j % kWidth), sum);
    });
  }
  tile.finish(p, 0, nullptr, lanes::Whole());
  finish_slow_part(p, 0, 1);
}

bool is_one_segment(const PanelProduct& p) { return !p.a_rows; }

// Packing pays once a panel is read often, unless its rows already lie close together.
bool use_float32_in_place(Matrix b, PanelProduct& p) {
  const bool transposes =
      b.row_stride == 1 && p.rows <= 2 && p.a.column_stride == 1 && p.columns == kWidth && p.depth >= kLanes;
  p.b_column_stride = transposes ? b.column_stride : 1;
  if (b.column_stride != p.b_column_stride || p.columns != p.b_stride) return false;
  const bool is_aligned =
      reinterpret_cast<uintptr_t>(b.data) % kLineBytes == 0 && b.row_stride % kLineFloats == 0;
  if (p.rows > costs::kRowsWithoutPacking && !(is_aligned && std::abs(b.row_stride) <= 2 * kWidth))
    return false;
  p.b = b.data;
  p.b_stride = b.row_stride;
  return true;
}

// With a longer stride, a tile would touch a new cache line for each element of a row.
bool has_close_columns(int64_t column_stride) { return std::abs(column_stride) <= kLineFloats; }

}  // namespace

const MicroKernel* float32_kernel() {
  static constexpr MicroKernel kKernel{.name = "float32",
                                       .panel_width = kWidth,
                                       .column_unit = kLanes,
                                       .longest_chain = kLongestChain,
                                       .column_bytes = float32_column_bytes,
                                       .pack_panel = pack_float32_panel,
                                       .unpack_panel = unpack_float32_panel,
                                       .use_unpacked_panel = use_float32_in_place,
                                       .block_bytes = copied_rows_bytes,
                                       .pack_rows = copy_float32_rows,
                                       .uses_unpacked_rows = has_close_columns,
                                       .multiply = multiply_float32,
                                       .multiply_few = multiply_lone_row,
                                       .few_rows = kRowPanels > 1 ? 1 : 0,
                                       .few_panels = kRowPanels,
                                       .suits_few = is_one_segment};
  return &kKernel;
}

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

const MicroKernel* float32_kernel() { return EBB_DISPATCH(float32_kernel)(); }

}  // namespace ebb::kernels
#endif
