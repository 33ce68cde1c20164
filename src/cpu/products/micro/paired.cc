// A float32 micro-kernel with two thirds of the multiplications, by Winograd's identity for inner products:
//
//     a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// The last two terms, the *corrections*, belong to a row of A and to a column of B alone, so they are summed
// while packing. A pair of steps then costs two additions and one multiply-add. AMD's Zen has adders beside
// its multipliers, which a plain product leaves idle: one pair and one plain step keep all four units busy,
// and do three steps in the time of two. AVX2 has no registers to spare for that order. There the two vectors
// of a tile take turns: while one takes a pair, the other takes two plain steps, which makes four in the time
// of three.
//
// The identity is accurate only if a and b are of one size. So rows and columns are *balanced*: scaled by
// powers of two to a common root mean square. It is used only where enough of their elements are near that
// size that large ones are bound to meet. Everything else takes the float32 tile: infinities and NaN, sparse
// or structured weights, and rows dominated by a few elements.

#include <array>
#include <bit>
#include <cmath>

#include "cpu/products/micro/micro_kernel.h"
#include "cpu/simd/dispatch.h"
#include "platform/once.h"

#include "cpu/simd/targets.h"

#include "cpu/products/micro/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
namespace {

using lanes::splat;

/// The width of a panel.
constexpr int kPairedVectors = 2;
/// In a *round* of steps, each vector of a panel takes one pair. Steps after the last whole round are plain.
constexpr bool kTakesTurns = HWY_TARGET == HWY_AVX2;
constexpr int kRoundSteps = kTakesTurns ? 4 : 3;
constexpr int pair_start(int64_t vector) { return kTakesTurns && vector % 2 == 1 ? 2 : 0; }
/// The rows of a full tile. Any other count gives each row the same bits, but takes longer.
constexpr int64_t kPairedRows = kTakesTurns ? 5 : 8;
/// The floats in a packed row of A.
constexpr int64_t kPairedStride = kLongestChain + kLineFloats;

// The root mean square that rows and columns are brought near. It is small so that a balanced panel overflows
// no sooner than ordinary weights would.
constexpr int kLevelExponent = -10;
// An element is *significant* if it is above a 32nd of that. The identity needs 14/16 of a column and 3/16 of
// a row to be significant, so that two significant elements meet in at least 1/16 of the steps.
constexpr float kSignificant = 0x1p-15F;
constexpr bool is_dense_column(float significant, float depth) { return 16 * significant >= 14 * depth; }
constexpr bool is_dense_row(float significant, float depth) { return 16 * significant >= 3 * depth; }

// What follows the elements of a packed row: its scale, and a correction for each vector of a panel. A
// correction of NaN marks a row, or a column, as unsuitable.
constexpr int64_t kRowScale = kLongestChain;
constexpr int64_t kRowCorrections = kLongestChain + 1;

// For each vector of a panel, one at the steps that start its pairs.
constexpr auto kStartsPair = [] {
  std::array<std::array<float, kLongestChain>, kPairedVectors> flags{};
  for (int v = 0; v < kPairedVectors; ++v) {
    for (int k = pair_start(v); k < kLongestChain; k += kRoundSteps) flags[v][k] = 1;
  }
  return flags;
}();

// Multiplying by `factor` brings elements to the common level, and by `scale` back.
struct Balance {
  explicit Balance(float mean_square) : is_possible(mean_square > 0x1p-80F && mean_square < 0x1p80F) {
    if (!is_possible) return;
    const int exponent = (((std::bit_cast<int32_t>(mean_square) >> 23) - 126) >> 1) - kLevelExponent;
    factor = std::bit_cast<float>((127 - exponent) << 23);
    scale = std::bit_cast<float>((127 + exponent) << 23);
  }

  bool is_possible;
  float factor = 1;
  float scale = 1;
};

/// Minus one in the lanes where x is above the threshold.
HWY_INLINE VI minus_one_above(V x, V threshold) {
  return hn::BitCast(DI(), hn::VecFromMask(D(), hn::Abs(x) > threshold));
}

void prepare_row(const float* row, int64_t depth, float* prepared) {
  const auto add = [](V a, V b) EBB_LAMBDA { return a + b; };
  const auto square = [&](int64_t k, auto at) EBB_LAMBDA { return at.load(row + k) * at.load(row + k); };
  const float energy = lanes::sum(lanes::reduce(0, depth, 0, square, add));
  const Balance balance(energy / static_cast<float>(depth));

  // With turns, a round divides a vector, so each lane keeps to one of its steps and is sorted out at the
  // end.
  const int64_t rounds_end = depth / kRoundSteps * kRoundSteps;
  const auto pair = [&](int64_t k, auto at) EBB_LAMBDA {
    const V element = at.load(row + k);
    if constexpr (kTakesTurns) return element * hn::Shuffle2301(element);
    return element * at.load(&kStartsPair[0][k]) * at.load(row + k + 1);
  };
  const V products =
      lanes::reduce(0, kTakesTurns ? rounds_end : std::max<int64_t>(rounds_end - 1, 0), 0, pair, add);

  const V threshold = splat(energy == 0 ? 0 : kSignificant), factor = splat(balance.factor);
  VI counts = hn::Zero(DI());
  lanes::for_each(depth, [&](int64_t k, auto at) EBB_LAMBDA {
    const V element = at.load(row + k) * factor;
    hn::StoreU(element, D(), prepared + k);
    counts = counts - minus_one_above(element, threshold);
  });
  const float significant = lanes::sum(hn::ConvertTo(D(), counts));
  const bool is_zero = energy == 0 && significant == 0;
  const bool suits = is_zero || (balance.is_possible && is_dense_row(significant, static_cast<float>(depth)));
  EBB_UNROLLED for (int v = 0; v < kPairedVectors; ++v) {
    const float sum = lanes::sum(kTakesTurns ? products * hn::LoadU(D(), kStartsPair[v].data()) : products);
    prepared[kRowCorrections + v] = suits ? sum * balance.factor * balance.factor : NAN;
  }
  prepared[kRowScale] = is_zero ? 0 : balance.scale;
}

void balance_columns(float* panel, int64_t vector, int64_t depth, int64_t stride) {
  float* const b = panel + vector * kLanes;
  const auto row = [&](int64_t k) EBB_LAMBDA { return hn::LoadU(D(), b + k * stride); };
  V squares = hn::Zero(D());
  for (int64_t k = 0; k < depth; ++k) squares = squares + row(k) * row(k);
  float energies[kLanes], factors[kLanes], thresholds[kLanes], significant[kLanes];
  hn::StoreU(squares, D(), energies);
  for (int64_t j = 0; j < kLanes; ++j) {
    factors[j] = Balance(energies[j] / static_cast<float>(depth)).factor;
    thresholds[j] = energies[j] == 0 ? 0 : kSignificant;
  }

  VI counts = hn::Zero(DI());
  for (int64_t k = 0; k < depth; ++k) {
    const V element = row(k) * hn::LoadU(D(), factors);
    hn::StoreU(element, D(), b + k * stride);
    counts = counts - minus_one_above(element, hn::LoadU(D(), thresholds));
  }
  hn::StoreU(hn::ConvertTo(D(), counts), D(), significant);
  V products = hn::Zero(D());
  for (int64_t k = pair_start(vector); k < depth / kRoundSteps * kRoundSteps; k += kRoundSteps)
    products = hn::MulAdd(row(k), row(k + 1), products);

  float* scales = b + depth * stride;
  float* corrections = scales + stride;
  hn::StoreU(products, D(), corrections);
  for (int64_t j = 0; j < kLanes; ++j) {
    const Balance balance(energies[j] / static_cast<float>(depth));
    const bool is_zero = energies[j] == 0 && significant[j] == 0;
    const bool suits =
        is_zero || (balance.is_possible && is_dense_column(significant[j], static_cast<float>(depth)));
    scales[j] = is_zero ? 0 : balance.scale;
    if (!suits) corrections[j] = NAN;
  }
}

using PairedPrefetcher = Prefetcher<kTakesTurns ? 2 : 3>;

/// Volatile, since the order of these is all that keeps the tile within sixteen registers.
HWY_INLINE void add_product_now(V& sum, V a, V b) {
  asm volatile("vfmadd231ps %1, %2, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
}

/// Adds a round in which the vectors take turns. `a` is the first row's, and `b` the panel's.
template <int kRows, int kVectors>
HWY_INLINE void add_round_in_turns(Tile<kRows, kVectors>& tile, const float* a, const float* b) {
  EBB_UNROLLED for (int turn = 0; turn < 2; ++turn, a += 2, b += 2 * kVectors * kLanes) {
    V b_rows[2][kVectors];
    EBB_UNROLLED for (int i = 0; i < 2 * kVectors; ++i) b_rows[i / kVectors][i % kVectors] =
        hn::LoadU(D(), b + i * kLanes);
    EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
      const V first = splat(a[r * kPairedStride]), second = splat(a[r * kPairedStride + 1]);
      if (const int v = 1 - turn; v < kVectors) {
        add_product_now(tile.sums[r][v], first, b_rows[0][v]);
        add_product_now(tile.sums[r][v], second, b_rows[1][v]);
      }
      if (turn < kVectors)
        add_product_now(tile.sums[r][turn], first + b_rows[1][turn], second + b_rows[0][turn]);
    }
  }
}

/// Adds a round of a pair and a plain step.
template <int kRows, int kVectors>
HWY_INLINE void add_round_together(Tile<kRows, kVectors>& tile, const float* a, const float* b) {
  const auto a_at = [&](int r, int k) EBB_LAMBDA { return splat(a[r * kPairedStride + k]); };
  V b_rows[3][kVectors];
  EBB_UNROLLED for (int i = 0; i < 3 * kVectors; ++i) b_rows[i / kVectors][i % kVectors] =
      hn::LoadU(D(), b + i * kLanes);
  // A row's plain step trails its pair, so that it does not queue behind it.
  constexpr int kLag = 3;
  EBB_UNROLLED for (int r = 0; r < kRows + kLag; ++r) {
    EBB_UNROLLED for (int v = 0; v < kVectors; ++v) {
      if (r >= kRows) break;
      V& sum = tile.sums[r][v];
      sum = hn::MulAdd(a_at(r, 0) + b_rows[1][v], a_at(r, 1) + b_rows[0][v], sum);
    }
    EBB_UNROLLED for (int v = 0; v < kVectors; ++v) {
      if (r < kLag) break;
      V& sum = tile.sums[r - kLag][v];
      sum = hn::MulAdd(a_at(r - kLag, 2), b_rows[2][v], sum);
    }
  }
}

template <int kRows, int kVectors>
void multiply_paired_tile(const PanelProduct& p, const float* prepared, int64_t row,
                          PairedPrefetcher& shared) {
  PairedPrefetcher prefetcher = shared;
  Tile<kRows, kVectors> tile;
  tile.start(p, row);
  const float* const rows = prepared + row * kPairedStride;
  const float* a = rows;
  const float* b = p.b_floats();
  constexpr int64_t kStride = kVectors * kLanes;
  int64_t left = p.depth;
  for (; left >= kRoundSteps; left -= kRoundSteps, a += kRoundSteps, b += kRoundSteps * kStride) {
    prefetcher.advance();
    // Of eight rows, a short tile is usually the only one.
    if constexpr (!kTakesTurns && kRows < kPairedRows) prefetcher.advance();
    if constexpr (kTakesTurns) {
      add_round_in_turns(tile, a, b);
    } else {
      add_round_together(tile, a, b);
    }
  }
  for (; left > 0; --left, ++a, b += kStride) {
    tile.for_each(lanes::Whole(), [&](V& sum, int r, int64_t j, auto at) EBB_LAMBDA {
      sum = hn::MulAdd(splat(a[r * kPairedStride]), at.load(b + j), sum);
    });
  }
  const float* const scales = p.b_floats() + p.depth * kStride;
  const float* const corrections = scales + kStride;
  tile.for_each(lanes::Whole(), [&](V& sum, int r, int64_t j, auto at) EBB_LAMBDA {
    const float* notes = rows + r * kPairedStride;
    sum = (sum - splat(notes[kRowCorrections + j / kLanes]) - at.load(corrections + j)) *
          splat(notes[kRowScale]);
  });
  tile.template finish<false>(p, row, scales);
  shared = prefetcher;
}

template <size_t... kIndex>
constexpr auto paired_tile_table(std::index_sequence<kIndex...>) {
  return std::array{&multiply_paired_tile<1 + kIndex / kPairedVectors, kIndex % kPairedVectors + 1>...};
}

bool columns_suit(const float* panel, int64_t depth, int64_t stride) {
  V total = hn::Zero(D());
  for (int64_t j = 0; j < stride; j += kLanes)
    total = total + hn::LoadU(D(), panel + (depth + 1) * stride + j);
  return hn::AllFalse(D(), hn::IsNaN(total));
}

bool row_suits(const float* prepared, int64_t row) {
  return !std::isnan(prepared[row * kPairedStride + kRowCorrections]);
}

/// The part of a product that some of its rows make.
PanelProduct rows_of(const PanelProduct& p, int64_t begin, int64_t end) {
  PanelProduct part = p;
  part.rows = end - begin;
  part.a = p.a.from(begin, 0);
  part.c += begin * p.c_stride;
  part.epilogue = p.epilogue.from(begin, 0);
  part.upcoming += p.upcoming_bytes * begin / p.rows;
  part.upcoming_bytes = p.upcoming_bytes * part.rows / p.rows;
  return part;
}

/// A packed chain ends with a row of the columns' scales and a row of their corrections.
constexpr int64_t paired_column_bytes(int64_t depth) {
  return float32_column_bytes(depth > 0 ? depth + 2 : 0);
}

void pack_balanced_panel(const Weights& b, Interval steps, Interval columns, int64_t stride,
                         std::byte* panel) {
  pack_float32_panel(b, steps, columns, stride, panel);
  for (int64_t v = 0; v < stride / kLanes; ++v)
    balance_columns(reinterpret_cast<float*>(panel), v, steps.size(), stride);
}

void unpack_balanced_panel(const std::byte* panel, int64_t depth, int64_t stride, Interval steps,
                           Interval columns, float* to) {
  const auto* const b = reinterpret_cast<const float*>(panel);
  for (int64_t k = steps.begin; k < steps.end; ++k) {
    for (int64_t j = columns.begin; j < columns.end; ++j) *to++ = b[k * stride + j] * b[depth * stride + j];
  }
}

constexpr int64_t paired_block_bytes(int64_t rows, int64_t /*segments*/, int64_t /*depth*/) {
  return rows * kPairedStride * int64_t{sizeof(float)};
}

/// `p.a` stays as it is, for the rows that take the float32 tile.
void pack_balanced_rows(PanelProduct& p) {
  auto* const prepared = reinterpret_cast<float*>(p.packed_rows);
  Matrix a = p.a;
  if (a.column_stride != 1) {
    kernels::pack_rows(a, p.rows, p.depth, prepared, kPairedStride);
    a = {prepared, kPairedStride};
  }
  for (int64_t i = 0; i < p.rows; ++i) prepare_row(a.from(i, 0).data, p.depth, prepared + i * kPairedStride);
}

/// The last tiles are of about one height, since a very short one waits for its sums.
int64_t next_height(int64_t rows_left) {
  return rows_left >= kPairedRows * kPairedRows ? kPairedRows
                                                : ceil_div(rows_left, ceil_div(rows_left, kPairedRows));
}

// Each row takes the identity or not by its own values, so that its bits never depend on its neighbours.
void multiply_paired(const PanelProduct& p) {
  static constexpr auto kTiles = paired_tile_table(std::make_index_sequence<kPairedRows * kPairedVectors>());
  if (p.depth == 0) return multiply_float32(p);
  const float* const scales = p.b_floats() + p.depth * p.b_stride;
  if (!columns_suit(p.b_floats(), p.depth, p.b_stride)) return multiply_scaled(p, scales);
  const auto* const prepared = reinterpret_cast<const float*>(p.packed_rows);
  const int64_t vectors = ceil_div(p.columns, kLanes);
  PairedPrefetcher prefetcher(p, ceil_div(p.rows, kPairedRows) * (p.depth / kRoundSteps));
  SlowPart slow_part(0);
  for (int64_t row = 0, end = 0; row < p.rows; row = end) {
    const bool suits = row_suits(prepared, row);
    const int64_t limit = suits ? row + next_height(p.rows - row) : p.rows;
    while (end < limit && row_suits(prepared, end) == suits) ++end;
    if (suits) {
      kTiles[(end - row - 1) * kPairedVectors + vectors - 1](p, prepared, row, prefetcher);
      slow_part.reach(p, end);
    } else {
      slow_part.flush(p, row);
      slow_part = SlowPart(end);
      const PanelProduct part = rows_of(p, row, end);
      prefetcher.address += static_cast<uintptr_t>(part.upcoming_bytes);
      multiply_scaled(part, scales);
    }
  }
  slow_part.flush(p, p.rows);
}

// The steps of `multiply_paired_tile`, or of the float32 tile, on two panels side by side. They give one row
// enough sums to hide their latency.
void multiply_paired_row(const PanelProduct& p) {
  const auto* const prepared = reinterpret_cast<const float*>(p.packed_rows);
  const float* const panel = p.b_floats();
  const int64_t panel_step = p.panel_bytes / int64_t{sizeof(float)};
  constexpr int64_t kStride = kPairedVectors * kLanes;
  const bool pairs = columns_suit(panel, p.depth, kStride);
  if (pairs != columns_suit(panel + panel_step, p.depth, kStride)) {
    for (int64_t i = 0; i < 2; ++i) {
      PanelProduct half = p;
      half.columns = kStride;
      half.b = panel + i * panel_step;
      half.c += i * kStride;
      half.epilogue = p.epilogue.from(0, i * kStride);
      half.upcoming_bytes = 0;
      multiply_paired(half);
    }
    return;
  }
  const bool takes_identity = pairs && row_suits(prepared, 0);
  const auto b = [&](int64_t k, int64_t j) EBB_LAMBDA {
    return hn::LoadU(D(), panel + j / kStride * panel_step + k * kStride + j % kStride);
  };
  Tile<1, 2 * kPairedVectors> tile;
  const auto update = [&](const auto& next) EBB_LAMBDA {
    tile.for_each(lanes::Whole(), [&](V& sum, int, int64_t j, auto) EBB_LAMBDA { sum = next(sum, j); });
  };
  tile.start(p, 0);
  Prefetcher<kRoundSteps * kStride / kLineFloats> first(p, p.depth / kRoundSteps), second = first;
  second.address += static_cast<uintptr_t>(panel_step) * sizeof(float);
  int64_t k = 0;
  for (; takes_identity && k + kRoundSteps <= p.depth; k += kRoundSteps) {
    first.advance();
    second.advance();
    update([&](V sum, int64_t j) EBB_LAMBDA {
      const int start = pair_start(j / kLanes);
      EBB_UNROLLED for (int i = 0; i < kRoundSteps; ++i) {
        const V a = splat(prepared[k + i]);
        if (i == start) sum = hn::MulAdd(a + b(k + i + 1, j), splat(prepared[k + i + 1]) + b(k + i, j), sum);
        if (i < start || i > start + 1) sum = hn::MulAdd(a, b(k + i, j), sum);
      }
      return sum;
    });
  }
  for (const Matrix a = takes_identity ? Matrix{prepared} : p.a; k < p.depth; ++k)
    update([&](V sum, int64_t j) EBB_LAMBDA { return hn::MulAdd(splat(*a.from(0, k).data), b(k, j), sum); });
  update([&](V sum, int64_t j) EBB_LAMBDA {
    if (takes_identity)
      sum = (sum - splat(prepared[kRowCorrections + j / kLanes % kPairedVectors]) - b(p.depth + 1, j)) *
            splat(prepared[kRowScale]);
    return sum * b(p.depth, j);
  });
  tile.finish(p, 0, nullptr, lanes::Whole());
  finish_slow_part(p, 0, 1);
}

bool has_steps(const PanelProduct& p) { return p.depth > 0; }

}  // namespace

const MicroKernel* paired_kernel() {
  static constexpr MicroKernel kKernel{.name = "paired",
                                       .tile_rows = kPairedRows,
                                       .panel_width = kPairedVectors * kLanes,
                                       .column_unit = kLanes,
                                       .longest_chain = kLongestChain,
                                       .column_bytes = paired_column_bytes,
                                       .pack_panel = pack_balanced_panel,
                                       .unpack_panel = unpack_balanced_panel,
                                       .block_bytes = paired_block_bytes,
                                       .pack_rows = pack_balanced_rows,
                                       .multiply = multiply_paired,
                                       .multiply_few = multiply_paired_row,
                                       .few_rows = 1,
                                       .few_panels = 2,
                                       .suits_few = has_steps};
  return &kKernel;
}
#else
const MicroKernel* paired_kernel() { return nullptr; }
#endif

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

const MicroKernel* paired_kernel() { return EBB_DISPATCH(paired_kernel)(); }

}  // namespace ebb::kernels
#endif
