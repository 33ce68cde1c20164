// Products of bytes by x86's `vpmaddubsw`, which gives each 16-bit lane the sum of two products. It
// saturates, so it serves only panels whose weights are too small for that.
//
// Widening every such sum to 32 bits takes a second multiplication. So a *run* of steps is added up in 16
// bits, and widened once. The additions may wrap around, as long as the run's total fits. Less their zero
// point, most bytes are small, and the Cauchy-Schwarz inequality tells when they are small enough:
//
//     (sum a b)^2 <= (sum a^2) (sum b^2)
//
// Such a sum of squares is an *energy*. Each tile takes the longest runs that the largest energies of its
// rows and of the panel allow, or none. The result is exact in every case.

#include "cpu/products/micro/narrow_sums.h"

#include <cstring>

#include "cpu/products/micro/dot_tile.h"
#include "cpu/products/micro/widened_bytes.h"
#include "cpu/simd/dispatch.h"
#include "platform/once.h"

#include "cpu/simd/targets.h"

#include "cpu/products/micro/tile-inl.h"
#include "cpu/simd/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
namespace {

using words::D16;
using words::V16;

constexpr int64_t kNarrowWidth = kWidenedPanelVectors * kLanes;

/// A dot instruction (see dot_tile.h) made of three, for tiles that take no runs.
struct SaturatingDot {
  using Vector [[gnu::vector_size(4 * kLanes)]] = uint32_t;
  static constexpr int kRows = kPanelVectors, kVectors = kWidenedPanelVectors;

  static void add_dot(Vector& sum, uint32_t four, const Vector& b) {
    Vector products;
    asm("vpmaddubsw %2, %1, %0" : "=v"(products) : "v"(Vector{} + four), "v"(b));
    asm("vpmaddwd %1, %0, %0" : "+v"(products) : "v"(Vector{} + 0x10001));
    Vector result = sum;
    asm("vpaddd %1, %0, %0" : "+v"(result) : "v"(products));
    sum = result;
  }

  template <int kHeight, int kCount>
  [[gnu::flatten]] static void multiply(ByteTileJob& job, int64_t row, int32_t* sums) {
    multiply_dot_tile<SaturatingDot, kHeight, kCount>(job, row, sums);
  }
};

constexpr ByteTiles kSaturatingTiles{kByteTileRoutines<SaturatingDot>.data(), SaturatingDot::kRows,
                                     SaturatingDot::kVectors, kLanes};

/// For each length of run, the largest energy in any lane of any run. The row has at least a shortest run.
RowEnergies measure_row(const uint8_t* row, int64_t depth, uint8_t zero_point) {
  const __m256i centre = _mm256_set1_epi16(zero_point), none = _mm256_setzero_si256();
  // Each 64 bits hold the energies of the two lanes.
  const auto four_quads = [&](const uint8_t* bytes) EBB_LAMBDA {
    const __m256i wide = _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes)));
    const __m256i centred = _mm256_sub_epi16(wide, centre);
    return _mm256_madd_epi16(centred, centred);
  };
  // A run that the row cuts short borrows from the one before it, which only raises its energy.
  const auto run = [&](int64_t k) EBB_LAMBDA {
    const uint8_t* const bytes = row + std::min(k, depth - 4 * kShortestRun);
    return k < depth ? _mm256_add_epi32(four_quads(bytes), four_quads(bytes + 16)) : none;
  };
  const auto two_runs = [&](int64_t k) EBB_LAMBDA {
    const __m256i first = run(k), second = run(k + 4 * kShortestRun);
    return _mm256_add_epi32(_mm256_unpacklo_epi64(first, second), _mm256_unpackhi_epi64(first, second));
  };
  static_assert(kShortestRun == 8 && kRunLengths == 3);
  __m256i largest[kRunLengths] = {none, none, none};
  for (int64_t k = 0; k < depth; k += 16 * kShortestRun) {
    const __m256i low = two_runs(k), high = two_runs(k + 8 * kShortestRun);
    const __m256i ones =
        _mm256_add_epi32(_mm256_blend_epi32(low, high, 0xF0), _mm256_permute2x128_si256(low, high, 0x21));
    const __m256i twos = _mm256_add_epi32(ones, _mm256_shuffle_epi32(ones, 0x4E));
    const __m256i fours = _mm256_add_epi32(twos, _mm256_permute2x128_si256(twos, twos, 1));
    largest[0] = _mm256_max_epi32(largest[0], ones);
    largest[1] = _mm256_max_epi32(largest[1], twos);
    largest[2] = _mm256_max_epi32(largest[2], fours);
  }
  RowEnergies energies{};
  const hn::FixedTag<int32_t, 8> d;
  EBB_UNROLLED for (size_t i = 0; i < kRunLengths; ++i) {
    energies[i] = hn::GetLane(hn::MaxOfLanes(d, hn::Vec<decltype(d)>{largest[i]}));
  }
  return energies;
}

/// A vector of 16-bit sums. GCC keeps Highway's type in memory when it is short of registers.
using NarrowSums [[gnu::vector_size(4 * kLanes)]] = uint16_t;

HWY_INLINE NarrowSums load_sums(const int32_t* from) {
  return reinterpret_cast<NarrowSums>(words::load(from).raw);
}
HWY_INLINE V16 as_words(NarrowSums sums) { return V16{reinterpret_cast<decltype(V16::raw)>(sums)}; }

/// Volatile, since GCC would otherwise gather the products first, and run out of registers.
HWY_INLINE void add_byte_products(NarrowSums& sum, V16 unsigned_bytes, V16 signed_bytes) {
  NarrowSums products, result = sum;
  asm volatile("vpmaddubsw %2, %1, %0" : "=v"(products) : "v"(unsigned_bytes.raw), "v"(signed_bytes.raw));
  asm volatile("vpaddw %1, %0, %0" : "+v"(result) : "v"(products));
  sum = result;
}

/// Writes running totals of A's zero point times the panel: a row at each multiple of the shortest run, and
/// one at the end. The difference of two rows is what the zero point adds to the run between them.
void sum_zero_point(const PanelProduct& p, int32_t* rows) {
  const V16 zero_points = hn::Set(D16(), static_cast<int16_t>(p.bytes.zero_point * 0x101));
  const auto* const b = static_cast<const int32_t*>(p.b);
  NarrowSums sums[kWidenedPanelVectors] = {};
  for (int64_t quad = 0, quads = p.depth / 4;; rows += kNarrowWidth) {
    EBB_UNROLLED for (int v = 0; v < kWidenedPanelVectors; ++v)
        words::store(as_words(sums[v]), rows + v * kLanes);
    if (quad == quads) return;
    for (const int64_t end = std::min(quads, quad + kShortestRun); quad < end; ++quad) {
      EBB_UNROLLED for (int v = 0; v < kWidenedPanelVectors; ++v) {
        add_byte_products(sums[v], zero_points, words::load(b + quad * kNarrowWidth + v * kLanes));
      }
    }
  }
}

/// What the tiles find in place of A.
struct NarrowOperands {
  const uint8_t* a;
  const RowEnergies* energies;
  const int32_t* zero_point_sums;
  PanelNotes notes;

  /// The quads in a run for these rows, or zero.
  HWY_INLINE int64_t longest_run(int64_t row, int64_t height) const {
    const hn::FixedTag<int32_t, 4> d;
    auto largest = hn::LoadU(d, energies[row].data());
    for (int64_t r = 1; r < height; ++r) largest = hn::Max(largest, hn::LoadU(d, energies[row + r].data()));
    RowEnergies tile;
    hn::StoreU(largest, d, tile.data());
    for (size_t i = kRunLengths; i-- > 0;) {
      if (tile[i] <= notes.most_energies[i]) return kShortestRun << i;
    }
    return 0;
  }
};

/// Adds one run to `sums`, for kPanelVectors of the panel's vectors. `before` is the zero point's
/// sums at its start. It is a function by itself so that it has every register.
template <int kHeight>
HWY_NOINLINE void add_run(const uint8_t* a, int64_t depth, const int32_t* b, int64_t quads,
                          const int32_t* before, int32_t* sums) {
  const int32_t* const after = before + ceil_div(quads, kShortestRun) * kNarrowWidth;
  NarrowSums tile[kHeight][kPanelVectors];
  const auto for_each = [&](const auto& body) EBB_LAMBDA {
    EBB_UNROLLED for (int r = 0; r < kHeight; ++r) {
      EBB_UNROLLED for (int v = 0; v < kPanelVectors; ++v) body(tile[r][v], r, v);
    }
  };
  for_each([&](NarrowSums& sum, int, int v)
               EBB_LAMBDA { sum = load_sums(before + v * kLanes) - load_sums(after + v * kLanes); });
  const uint8_t* const end = a + 4 * quads;
  do {
    V16 b_row[kPanelVectors], four;
    EBB_UNROLLED for (int v = 0; v < kPanelVectors; ++v) b_row[v] = words::load(b + v * kLanes);
    for_each([&](NarrowSums& sum, int r, int v) EBB_LAMBDA {
      if (v == 0) four = words::splat_word(a + r * depth);
      add_byte_products(sum, four, b_row[v]);
    });
    b += kNarrowWidth;
  } while ((a += 4) != end);
  for_each([&](NarrowSums& sum, int r, int v) EBB_LAMBDA {
    int32_t* const place = sums + r * kNarrowWidth + v * kLanes;
    hn::Store(words::add_products(hn::Load(DI(), place), as_words(sum), hn::Set(D16(), 1)), DI(), place);
  });
}

struct NarrowTiles {
  static constexpr int kRows = 6, kVectors = kWidenedPanelVectors;

  template <int kHeight, int kCount>
  static void multiply(ByteTileJob& job, int64_t row, int32_t* sums) {
    multiply_columns<kHeight>(job, row, kCount * kLanes, sums);
  }

  template <int kHeight>
  HWY_NOINLINE static void multiply_columns(ByteTileJob& job, int64_t row, int64_t columns, int32_t* sums) {
    const auto& operands = *static_cast<const NarrowOperands*>(job.a);
    const int64_t run = operands.longest_run(row, kHeight), depth = job.depth, quads = depth / 4;
    if (run == 0) return multiply_without_runs(job, {row, row + kHeight}, columns, sums);
    EBB_UNROLLED for (int64_t i = 0; i < kHeight * kNarrowWidth; i += kLanes)
        hn::Store(hn::Zero(DI()), DI(), sums + i);
    for (int64_t quad = 0; quad < quads; quad += run) {
      const int64_t count = std::min(run, quads - quad);
      const int32_t* const before = operands.zero_point_sums + quad / kShortestRun * kNarrowWidth;
      job.prefetcher.advance_at_once(count);
      for (int64_t j = 0; j < columns; j += kPanelVectors * kLanes) {
        add_run<kHeight>(operands.a + row * depth + 4 * quad, depth, job.b + quad * kNarrowWidth + j, count,
                         before + j, sums + j);
      }
    }
  }

  HWY_NOINLINE static void multiply_without_runs(ByteTileJob job, Interval rows, int64_t columns,
                                                 int32_t* sums) {
    job.a = static_cast<const NarrowOperands*>(job.a)->a;
    for (int64_t r = 0; r < rows.size(); r += kSaturatingTiles.rows) {
      kSaturatingTiles.find(std::min(kSaturatingTiles.rows, rows.size() - r), columns)(
          job, rows.begin + r, sums + r * kNarrowWidth);
    }
  }
};

}  // namespace

void multiply_in_narrow_sums(const PanelProduct& p, RowEnergies* energies, bool& are_measured) {
  // Fewer rows would not repay the pass over the panel for their zero point.
  if (p.rows < NarrowTiles::kRows || p.depth < 4 * kShortestRun || p.depth % 4 != 0)
    return kernels::multiply_byte_tiles(p, kSaturatingTiles, p.bytes.data, p.b);
  if (!std::exchange(are_measured, true)) {
    for (int64_t r = 0; r < p.rows; ++r)
      energies[r] = measure_row(p.bytes.data + r * p.depth, p.depth, p.bytes.zero_point);
  }
  auto* const zero_point_sums = reinterpret_cast<int32_t*>(p.scratch);
  sum_zero_point(p, zero_point_sums);
  const NarrowOperands operands{p.bytes.data, energies, zero_point_sums, panel_notes(p)};
  constexpr ByteTiles kTiles{kByteTileRoutines<NarrowTiles>.data(), NarrowTiles::kRows, NarrowTiles::kVectors,
                             kLanes};
  kernels::multiply_byte_tiles(p, kTiles, &operands, p.b);
}
#else
void multiply_in_narrow_sums(const PanelProduct&, RowEnergies*, bool&) {}  // No other target calls it.
#endif

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

void multiply_in_narrow_sums(const PanelProduct& p, RowEnergies* energies, bool& are_measured) {
  once([] { return EBB_DISPATCH(multiply_in_narrow_sums); })(p, energies, are_measured);
}

}  // namespace ebb::kernels
#endif
