// Products of bytes on vector units that have no dot instruction.
//
// Their instruction for multiplying bytes saturates, so the bytes are widened to 16 bits. Winograd's identity
// then halves the multiplications, and in integers it is exact:
//
//     a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// The last two terms belong to one row of A and one column of B, so they are summed while packing.
//
// A panel whose weights are too small to saturate, as those of seven bits are, uses that instruction after
// all: see narrow_sums.cc.

#include "cpu/products/micro/widened_bytes.h"

#include <utility>

#include "cpu/products/micro/narrow_sums.h"
#include "cpu/simd/dispatch.h"
#include "platform/once.h"

#include "cpu/simd/targets.h"

#include "cpu/products/micro/tile-inl.h"
#include "cpu/simd/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
namespace {

using words::D16;
using words::V16;

constexpr int64_t kByteWidth = kWidenedPanelVectors * kLanes;
constexpr bool kHasManyRegisters = kPanelVectors == 4;
constexpr bool kHasNarrowSums = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;

/// Tiles on widened rows. Unless kWidenedPanel, they widen the panel in registers.
template <bool kWidenedPanel>
struct WidenedTiles {
  static constexpr int kRows = kHasManyRegisters ? 4 : kWidenedPanel ? 3 : 2;
  static constexpr int kVectors = kWidenedPanelVectors;

  template <int kHeight, int kCount>
  static void multiply(ByteTileJob& job, int64_t row, int32_t* sums) {
    Prefetcher prefetcher = job.prefetcher;
    const int64_t steps = byte_quads(job.depth), half = round_up(steps, kLanes);
    const int32_t* b = job.b;
    const int32_t *a_even[kHeight], *a_odd[kHeight];
    VI tile[kHeight][kCount];
    EBB_UNROLLED for (int r = 0; r < kHeight; ++r) {
      a_even[r] = static_cast<const int32_t*>(job.a) + (row + r) * (2 * half + kLanes);
      a_odd[r] = a_even[r] + half;
      const VI pairs = hn::Set(DI(), a_odd[r][half]);
      EBB_UNROLLED for (int v = 0; v < kCount; ++v) {
        tile[r][v] = hn::LoadU(DI(), job.offsets + v * kLanes) - pairs;
      }
    }
    for (int64_t k = 0; k < steps; ++k, b += kWidenedPanel ? 2 * kByteWidth : kByteWidth) {
      prefetcher.advance();
      EBB_UNROLLED for (int r = 0; r < kHeight; ++r) {
        // Sixteen registers have no room for B, so each addition must load its part again.
        if (kWidenedPanel && !kHasManyRegisters) asm volatile("" : "+r"(b));
        const V16 even = words::splat_word(a_even[r] + k), odd = words::splat_word(a_odd[r] + k);
        EBB_UNROLLED for (int v = 0; v < kCount; ++v) {
          const V16 first = words::load(b + v * kLanes);
          const V16 b_even = kWidenedPanel ? first : words::even_signed(first);
          const V16 b_odd =
              kWidenedPanel ? words::load(b + kByteWidth + v * kLanes) : words::odd_signed(first);
          tile[r][v] = words::add_products(tile[r][v], even + b_odd, odd + b_even);
        }
      }
    }
    EBB_UNROLLED for (int r = 0; r < kHeight; ++r) {
      EBB_UNROLLED for (int v = 0; v < kCount; ++v) {
        hn::Store(tile[r][v], DI(), sums + r * kByteWidth + v * kLanes);
      }
    }
    job.prefetcher = prefetcher;
  }
};

template <bool kWidenedPanel, class Family = WidenedTiles<kWidenedPanel>>
constexpr ByteTiles kWidenedTiles{kByteTileRoutines<Family>.data(), Family::kRows, Family::kVectors, kLanes,
                                  /*subtracts_pairs=*/true};

/// Rows are widened, or measured for narrow sums, when the first panel needs that. A packed block holds,
/// in order: the rows' sums, this struct, the rows' energies, and the widened rows.
struct BlockProgress {
  alignas(RowEnergies) bool is_widened = false, is_measured = false;
};

constexpr int64_t widened_rows_offset(int64_t rows) {
  return row_sums_bytes(rows) +
         round_up(int64_t{sizeof(BlockProgress)} + rows * int64_t{sizeof(RowEnergies)}, kLineBytes);
}

BlockProgress* progress_of(const PanelProduct& p) {
  return reinterpret_cast<BlockProgress*>(p.packed_rows + row_sums_bytes(p.rows));
}

int64_t widened_block_bytes(int64_t rows, int64_t /*segments*/, int64_t depth) {
  return widened_rows_offset(rows) + 4 * rows * widened_row_size(depth, kLanes);
}

void start_block(PanelProduct& p) {
  forget_row_sums(p);
  *progress_of(p) = {};
}

const int32_t* widened_rows(const PanelProduct& p) {
  auto* const widened = reinterpret_cast<int32_t*>(p.packed_rows + widened_rows_offset(p.rows));
  if (std::exchange(progress_of(p)->is_widened, true)) return widened;
  constexpr int64_t kBytes = 4 * kLanes;
  const hn::Repartition<uint8_t, D> d8;
  const int64_t rows = p.rows, depth = p.depth, half = round_up(byte_quads(depth), kLanes);
  const int64_t whole = depth / kBytes * kBytes;
  const auto in_tail = hn::FirstN(d8, static_cast<size_t>(depth - whole));
  const uint8_t* row = p.bytes.data;
  int32_t* to = widened;
  for (int64_t r = 0; r < rows; ++r, row += depth, to += 2 * half + kLanes) {
    VI pairs = hn::Zero(DI());
    const auto widen = [&](auto bytes, int64_t k) EBB_LAMBDA {
      const V16 even = words::even_unsigned(hn::BitCast(D16(), bytes));
      const V16 odd = words::odd_unsigned(hn::BitCast(D16(), bytes));
      words::store(even, to + k / 4);
      words::store(odd, to + half + k / 4);
      pairs = words::add_products(pairs, even, odd);
    };
    for (int64_t k = 0; k < whole; k += kBytes) widen(hn::LoadU(d8, row + k), k);
    if (whole < depth && (rows - r) * depth >= whole + kBytes) {  // The rows that follow may be read.
      widen(hn::IfThenElseZero(in_tail, hn::LoadU(d8, row + whole)), whole);
    } else if (whole < depth) {
      uint8_t tail[kBytes] = {};
      std::copy(row + whole, row + depth, tail);
      widen(hn::LoadU(d8, tail), whole);
    }
    to[2 * half] = hn::GetLane(hn::SumOfLanes(DI(), pairs));
  }
  return widened;
}

constexpr int64_t widened_panel_bytes(int64_t /*rows*/, int64_t depth) {
  return 8 * byte_quads(depth) * kByteWidth;
}

/// Multiplies the bytes as they are if that is exact, and returns whether it did.
bool multiplies_unwidened(const PanelProduct& p) {
  if (!kHasNarrowSums || !suits_narrow_sums(p)) return false;
  BlockProgress* const progress = progress_of(p);
  kernels::multiply_in_narrow_sums(p, reinterpret_cast<RowEnergies*>(progress + 1), progress->is_measured);
  return true;
}

void widen_and_multiply(const PanelProduct& p) {
  if (multiplies_unwidened(p)) return;
  const auto* packed = static_cast<const int32_t*>(p.b);
  auto* widened = reinterpret_cast<int32_t*>(p.scratch);
  for (int64_t left = byte_quads(p.depth); left > 0;
       --left, packed += kByteWidth, widened += 2 * kByteWidth) {
    EBB_UNROLLED for (int64_t j = 0; j < kByteWidth; j += kLanes) {
      const V16 bytes = words::load(packed + j);
      words::store(words::even_signed(bytes), widened + j);
      words::store(words::odd_signed(bytes), widened + kByteWidth + j);
    }
  }
  kernels::multiply_byte_tiles(p, kWidenedTiles<true>, widened_rows(p), p.scratch);
}

void multiply_few_bytes(const PanelProduct& p) {
  if (multiplies_unwidened(p)) return;
  kernels::multiply_byte_tiles(p, kWidenedTiles<false>, widened_rows(p), p.b);
}

constexpr int64_t int16_column_bytes(int64_t depth) { return 4 * (2 * byte_quads(depth) + 1); }

void multiply_int16(const PanelProduct& p) {
  constexpr ByteTiles kTiles = kWidenedTiles<true>;
  const auto* const panel = static_cast<const int32_t*>(p.b);
  const int64_t steps = byte_quads(p.depth);
  ByteTileJob job{p.packed_rows,
                  panel,
                  p.depth,
                  panel + 2 * steps * kByteWidth,
                  {p, ceil_div(p.rows, kTiles.rows) * steps}};
  for (int64_t r = 0; r < p.rows; r += kTiles.rows) {
    kTiles.find(std::min(kTiles.rows, p.rows - r), p.columns)(
        job, r, reinterpret_cast<int32_t*>(p.c) + r * kByteWidth);
  }
}

constexpr MicroKernel kWidenedBytesKernel{
    .name = "widened bytes",
    .speedup = kHasNarrowSums ? 3 : 1.5,
    .tile_rows = WidenedTiles<true>::kRows,
    .panel_width = kByteWidth,
    .column_unit = kByteWidth,
    .column_bytes = byte_column_bytes,
    .pack_panel = pack_byte_panel,
    .block_bytes = widened_block_bytes,
    .pack_rows = start_block,
    .multiply = widen_and_multiply,
    .multiply_few = multiply_few_bytes,
    .few_rows = kHasManyRegisters ? 8 : 4,  // They would not repay a pass that widens the panel.
    .scratch_bytes = widened_panel_bytes};

constexpr MicroKernel kInt16Kernel{.name = "int16",
                                   .speedup = 1.4,
                                   .tile_rows = WidenedTiles<true>::kRows,
                                   .panel_width = kByteWidth,
                                   .column_unit = kByteWidth,
                                   .column_bytes = int16_column_bytes,
                                   .multiply = multiply_int16};

}  // namespace

const MicroKernel* widened_bytes_kernel() { return &kWidenedBytesKernel; }
const MicroKernel* int16_kernel() { return &kInt16Kernel; }
#else
const MicroKernel* widened_bytes_kernel() { return nullptr; }
const MicroKernel* int16_kernel() { return nullptr; }
#endif

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

const MicroKernel* widened_bytes_kernel() { return EBB_DISPATCH(widened_bytes_kernel)(); }
const MicroKernel* int16_kernel() { return EBB_DISPATCH(int16_kernel)(); }

}  // namespace ebb::kernels
#endif
