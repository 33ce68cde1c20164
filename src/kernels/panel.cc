#include "kernels/panel.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/arithmetic.h"
#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/panel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/activation-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

using D = lanes::Tag;
using V = lanes::Floats;
constexpr int64_t kLanes = lanes::kCount;
// The sums, one row of B and an element of A must fit the registers: 32 of them, or 16.
constexpr int kTileVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t kWidth = kTileVectors * kLanes;
constexpr int64_t kLineBytes = 64;
// Two tiles can fetch the next panel between them.
constexpr int64_t kPrefetchesPerStep = ceil_div(kWidth * sizeof(float), 2 * kLineBytes);

#define EBB_UNROLLED _Pragma("GCC unroll 8")

// Walks through the upcoming memory. It holds integers, since it may overshoot.
struct Prefetcher {
  uintptr_t address;
  uintptr_t step;

  HWY_INLINE void advance() {
    EBB_UNROLLED for (int i = 0; i < kPrefetchesPerStep; ++i) {
      __builtin_prefetch(reinterpret_cast<const void*>(address + i * kLineBytes), 0, 2);
    }
    address += step;
  }
};

bool is_clamp(const Activation& activation) {
  return activation.kind == Activation::kRelu || activation.kind == Activation::kClamp;
}

// The part of the epilogue that is too long to repeat in every tile. It finds C still in L1.
HWY_NOINLINE void finish_in_place(const PanelProduct& p, int64_t first_row, int64_t rows, bool clamped) {
  const Epilogue& epilogue = p.epilogue;
  float* c = p.c + first_row * p.c_stride;
  if (!clamped) activate_rows(epilogue.activation, c, rows, p.columns, p.c_stride);
  if (!epilogue.other || epilogue.join == Join::kAddBefore) return;
  const bool adds = epilogue.join == Join::kAddAfter;
  for (int64_t r = 0; r < rows; ++r, c += p.c_stride) {
    const float* other = epilogue.other + (first_row + r) * epilogue.other_stride;
    lanes::for_each(p.columns, [&](int64_t j, auto at) EBB_LAMBDA {
      at.store(adds ? at.load(c + j) + at.load(other + j) : at.load(c + j) * at.load(other + j), c + j);
    });
  }
}

template <int kRows, int kVectors>
struct Tile {
  V sums[kRows][kVectors];

  // Calls `f(sum, row, column, access)`, where `last` is the access to the last vector of a row.
  template <class Access, class F>
  HWY_INLINE void for_each(Access last, const F& f) {
    EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
      EBB_UNROLLED for (int v = 0; v < kVectors - 1; ++v) f(sums[r][v], r, v * kLanes, lanes::Whole());
      f(sums[r][kVectors - 1], r, (kVectors - 1) * kLanes, last);
    }
  }

  HWY_INLINE void start(const PanelProduct& p, int64_t row) {
    for_each(lanes::Whole(), [](V& sum, int, int64_t, auto) EBB_LAMBDA { sum = hn::Zero(D()); });
    if (p.depth < 64) return;
    const float* c = p.c + row * p.c_stride;
    for_each(lanes::Whole(), [&](V&, int r, int64_t j, auto)
                                 EBB_LAMBDA { __builtin_prefetch(c + r * p.c_stride + j, 0, 2); });
  }

  HWY_INLINE void multiply(const PanelProduct& p, int64_t row, Prefetcher& prefetcher) {
    const float* b = p.b;
    const int64_t a_step = p.a.column_stride;
    const int64_t b_stride = p.b_stride;
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      const float* a[kRows];
      EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
        a[r] = p.a_rows ? p.a_rows[segment * p.rows + row + r] : p.a.from(row + r, 0).data;
      }
      for (int64_t left = p.depth, k = 0; left > 0; --left, k += a_step, b += b_stride) {
        V b_row[kVectors];
        EBB_UNROLLED for (int v = 0; v < kVectors; ++v) b_row[v] = hn::LoadU(D(), b + v * kLanes);
        prefetcher.advance();
        EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
          const V a_element = hn::Set(D(), a[r][k]);
          EBB_UNROLLED for (int v = 0; v < kVectors; ++v) {
            sums[r][v] = hn::MulAdd(a_element, b_row[v], sums[r][v]);
          }
        }
      }
    }
  }

  template <class Access>
  HWY_INLINE void finish(const PanelProduct& p, int64_t row, Access last) {
    const auto add = [&](const float* from, int64_t stride) EBB_LAMBDA {
      for_each(last, [&](V& sum, int r, int64_t j, auto at)
                         EBB_LAMBDA { sum = sum + at.load(from + r * stride + j); });
    };
    const Epilogue& epilogue = p.epilogue;
    const Activation& activation = epilogue.activation;
    const int64_t c_stride = p.c_stride;
    float* c = p.c + row * c_stride;
    if (p.accumulate) add(c, c_stride);
    if (epilogue.bias) add(epilogue.bias, 0);
    const bool joins_late = epilogue.other && epilogue.join != Join::kAddBefore;
    if (epilogue.other && !joins_late)
      add(epilogue.other + row * epilogue.other_stride, epilogue.other_stride);
    const bool clamps = is_clamp(activation);
    if (clamps) {
      const float low = activation.kind == Activation::kRelu ? 0 : activation.alpha;
      const float high = activation.kind == Activation::kRelu ? math::kInfinity : activation.beta;
      for_each(last, [&](V& sum, int, int64_t, auto) EBB_LAMBDA { sum = math::clamp(sum, low, high); });
    }
    for_each(last,
             [&](V& sum, int r, int64_t j, auto at) EBB_LAMBDA { at.store(sum, c + r * c_stride + j); });
    if (joins_late || (activation.kind != Activation::kNone && !clamps))
      finish_in_place(p, row, kRows, clamps);
  }
};

template <int kRows, int kVectors>
void multiply_tiles(const PanelProduct& p, int64_t row, int64_t count, Prefetcher& shared_prefetcher) {
  Prefetcher prefetcher = shared_prefetcher;
  for (; count > 0; --count, row += kRows) {
    Tile<kRows, kVectors> tile;
    tile.start(p, row);
    tile.multiply(p, row, prefetcher);
    if (kLanes == 1 || p.columns == kVectors * kLanes) {
      tile.finish(p, row, lanes::Whole());
    } else {
      tile.finish(p, row, lanes::Part{p.columns - (kVectors - 1) * kLanes});
    }
  }
  shared_prefetcher = prefetcher;
}

float dot(const float* a, const float* b, int64_t length) {
  V sums[4] = {hn::Zero(D()), hn::Zero(D()), hn::Zero(D()), hn::Zero(D())};
  int64_t k = 0;
  while (k + 4 * kLanes <= length) {
    EBB_UNROLLED for (V& sum : sums) {
      sum = hn::MulAdd(hn::LoadU(D(), a + k), hn::LoadU(D(), b + k), sum);
      k += kLanes;
    }
  }
  V sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  lanes::for_each(length - k, [&](int64_t i, auto at) EBB_LAMBDA {
    sum = hn::MulAdd(at.load(a + k + i), at.load(b + k + i), sum);
  });
  return lanes::sum(sum);
}

template <size_t... kIndex>
constexpr auto tile_table(std::index_sequence<kIndex...>) {
  return std::array{&multiply_tiles<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

}  // namespace

int64_t panel_lanes() { return kLanes; }
int64_t panel_width() { return kWidth; }

void multiply_panel(const PanelProduct& p) {
  static constexpr auto kTiles = tile_table(std::make_index_sequence<kTileRows * kTileVectors>());
  if (p.rows == 0 || p.columns == 0) return;
  const int64_t tiles = ceil_div(p.rows, kTileRows);

  Prefetcher prefetcher{reinterpret_cast<uintptr_t>(p.b), 0};
  if (p.upcoming_size > 0 && p.depth > 0) {
    const int64_t even_pace = ceil_div(p.upcoming_size * 4, tiles * p.segments * p.depth);
    prefetcher = {reinterpret_cast<uintptr_t>(p.upcoming),
                  static_cast<uintptr_t>(std::min(even_pace, kPrefetchesPerStep * kLineBytes))};
  }

  // Sixteen rows are 6 + 5 + 5, not 6 + 6 + 4: a short tile has too few sums to hide the latency of one.
  const int64_t height = ceil_div(p.rows, tiles);
  const int64_t short_tiles = tiles * height - p.rows;
  const int64_t tall_tiles = tiles - short_tiles;
  const int64_t index = (height - 1) * kTileVectors + ceil_div(p.columns, kLanes) - 1;
  kTiles[index](p, 0, tall_tiles, prefetcher);
  if (short_tiles > 0) kTiles[index - kTileVectors](p, tall_tiles * height, short_tiles, prefetcher);
}

void multiply_dots(const PanelProduct& p) {
  const Epilogue& epilogue = p.epilogue;
  const bool adds_other = epilogue.other && epilogue.join == Join::kAddBefore;
  for (int64_t j = 0; j < p.columns; ++j) {
    for (int64_t i = 0; i < p.rows; ++i) {
      float& c = p.c[i * p.c_stride + j];
      float sum = dot(p.a.from(i, 0).data, p.b + j * p.b_stride, p.depth);
      if (p.accumulate) sum += c;
      if (epilogue.bias) sum += epilogue.bias[j];
      if (adds_other) sum += epilogue.other[i * epilogue.other_stride + j];
      c = sum;
    }
  }
  finish_in_place(p, 0, p.rows, false);
}

#undef EBB_UNROLLED

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

int64_t panel_lanes() {
  static const int64_t lanes = EBB_DISPATCH(panel_lanes)();
  return lanes;
}

int64_t panel_width() {
  static const int64_t width = EBB_DISPATCH(panel_width)();
  return width;
}

void multiply_panel(const PanelProduct& product) {
  static const auto kernel = EBB_DISPATCH(multiply_panel);
  kernel(product);
}

void multiply_dots(const PanelProduct& product) {
  static const auto kernel = EBB_DISPATCH(multiply_dots);
  kernel(product);
}

}  // namespace ebb::kernels
#endif
