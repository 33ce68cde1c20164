#pragma once

#include <array>
#include <cstring>
#include <utility>

#include "cpu/products/micro/micro_kernel.h"
#include "cpu/products/micro/prefetcher.h"

// What the micro-kernels for bytes share: their packed panel, and the arithmetic of zero points.
namespace ebb::kernels {

/// A packed panel has a row of int32s for every four steps, each holding four signed bytes of one column.
constexpr int64_t byte_quads(int64_t depth) { return (depth + 3) / 4; }
/// These rows follow. A column's "pairs" is the sum of b0 b1 + b2 b3 over its quads; see widened_bytes.cc.
enum BytePanelTrailer : uint8_t { kColumnSums, kColumnZeroPoints, kColumnPairs, kPanelNotes, kTrailerRows };

/// A run of narrow_sums.cc has so many quads, or two or four times as many.
inline constexpr int64_t kShortestRun = 8;
inline constexpr size_t kRunLengths = 3;

/// What the last row starts with, for narrow_sums.cc.
struct PanelNotes {
  int32_t may_saturate;  ///< Whether a sum a0 b0 + a1 b1 may pass 16 bits.
  /// For each length of run, the largest energy of A with which no total passes 16 bits.
  int32_t most_energies[kRunLengths];
};
inline PanelNotes panel_notes(const PanelProduct& p) {
  PanelNotes notes;
  std::memcpy(&notes, static_cast<const int32_t*>(p.b) + (byte_quads(p.depth) + kPanelNotes) * p.b_stride,
              sizeof notes);
  return notes;
}

constexpr int64_t byte_column_bytes(int64_t depth) { return 4 * (byte_quads(depth) + kTrailerRows); }
void pack_byte_panel(const Weights& b, Interval steps, Interval columns, int64_t stride, std::byte* panel);

/// A packed block of A starts with a flag and a sum for each row. Only weights with zero points need the
/// sums, so they are worked out on first use.
constexpr int64_t row_sums_bytes(int64_t rows, int64_t /*segments*/ = 1, int64_t /*depth*/ = 0) {
  return round_up(4 * (rows + 1), kLineBytes);
}
inline void forget_row_sums(PanelProduct& p) { *reinterpret_cast<int32_t*>(p.packed_rows) = 0; }

/// What a tile is given. Its sums start from `offsets`, one for each column.
struct ByteTileJob {
  const void* a;
  const int32_t* b;
  int64_t depth;
  const int32_t* offsets;
  Prefetcher<2> prefetcher;
};

/// The routines of a micro-kernel, one for each height and each width in vectors.
struct ByteTiles {
  /// Writes the sums of the tile that starts at `row`, in rows that are as wide as a panel.
  using Routine = void (*)(ByteTileJob& job, int64_t row, int32_t* sums);

  const Routine* routines;
  int64_t rows, vectors, lanes;
  bool subtracts_pairs;

  Routine find(int64_t height, int64_t columns) const {
    return routines[(height - 1) * vectors + ceil_div(columns, lanes) - 1];
  }
};

/// `Family::multiply<rows, vectors>` for every size up to its kRows and kVectors.
template <class Family>
inline constexpr auto kByteTileRoutines = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return std::array<ByteTiles::Routine, sizeof...(kIndex)>{
      &Family::template multiply<kIndex / Family::kVectors + 1, kIndex % Family::kVectors + 1>...};
}(std::make_integer_sequence<int, Family::kRows * Family::kVectors>());

/// Stores (A - its zero point) (B - its zero points) in `p.result`. The tiles read A at `a`, and B at `b`.
void multiply_byte_tiles(const PanelProduct& p, const ByteTiles& tiles, const void* a, const void* b);

/// Turns signed bytes into unsigned ones 128 higher, or the reverse. `to` may be `from`.
void flip_signs(const uint8_t* from, int64_t count, uint8_t* to);

}  // namespace ebb::kernels
