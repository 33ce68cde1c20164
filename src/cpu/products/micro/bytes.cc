#include "cpu/products/micro/bytes.h"

#include <cstring>

#include "cpu/products/integer_result.h"
#include "cpu/simd/dispatch.h"
#include "platform/once.h"

#include "cpu/simd/targets.h"

#include "cpu/products/micro/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

int32_t value_of_byte(uint8_t byte, bool is_signed) { return is_signed ? static_cast<int8_t>(byte) : byte; }

/// The sum of each row of A, less its zero point.
const int32_t* centred_row_sums(const PanelProduct& p) {
  auto* const flag = reinterpret_cast<int32_t*>(p.packed_rows);
  int32_t* const row_sums = flag + 1;
  if (std::exchange(*flag, 1) != 0) return row_sums;
  const int32_t flip = p.bytes.is_signed ? 0x80 : 0;  // Raises the bytes and their zero point alike.
  for (int64_t r = 0; r < p.rows; ++r) {
    const uint8_t* const row = p.bytes.data + r * p.depth;
    VI sums = hn::Zero(DI());
    int64_t k = 0;
    for (; k + kLanes <= p.depth; k += kLanes) {
      const VI bytes = hn::PromoteTo(DI(), hn::LoadU(hn::Rebind<uint8_t, D>(), row + k));
      sums = sums + hn::Xor(bytes, hn::Set(DI(), flip));
    }
    int64_t sum = hn::GetLane(hn::SumOfLanes(DI(), sums));
    for (; k < p.depth; ++k) sum += row[k] ^ flip;
    row_sums[r] = static_cast<int32_t>(sum - p.depth * (p.bytes.zero_point ^ flip));
  }
  return row_sums;
}

}  // namespace

// With zero points za and zb:  sum (a - za)(b - zb) = sum a b - za sum b - zb sum (a - za)
void multiply_byte_tiles(const PanelProduct& p, const ByteTiles& tiles, const void* a, const void* b) {
  constexpr int64_t kBatchRows = 24;  // They are stored together, and are whole tiles of any height.
  static_assert(kBatchRows * kMaxPanelWidth <= kMaxSums);
  const bool is_tall = tiles.rows > kBatchRows;  // A tile of AMX is a batch by itself, in a narrower panel.
  const int64_t width = p.b_stride;
  const int32_t* const trailer = static_cast<const int32_t*>(p.b) + byte_quads(p.depth) * width;
  const auto load = [&](BytePanelTrailer row, int64_t j)
                        EBB_LAMBDA { return hn::LoadU(DI(), trailer + row * width + j); };
  HWY_ALIGN int32_t offsets[kMaxPanelWidth];
  VI zero_points = hn::Zero(DI());
  for (int64_t j = 0; j < width; j += kLanes) {
    VI offset = load(kColumnSums, j) * hn::Set(DI(), -value_of_byte(p.bytes.zero_point, p.bytes.is_signed));
    if (tiles.subtracts_pairs) offset = offset - load(kColumnPairs, j);
    hn::Store(offset, DI(), offsets + j);
    zero_points = hn::Or(zero_points, load(kColumnZeroPoints, j));
  }
  const bool has_zero_points = !hn::AllTrue(DI(), zero_points == hn::Zero(DI()));
  const int32_t* const row_sums = has_zero_points ? centred_row_sums(p) : nullptr;
  const int64_t steps = ceil_div(p.rows, tiles.rows) * (p.depth / 4);
  ByteTileJob job{a, static_cast<const int32_t*>(b), p.depth, offsets, {p, steps}};
  const ByteTiles::Routine full_tile = tiles.find(tiles.rows, p.columns);

  // A tile of one or two rows waits for its loads, so the last two batches share what is left.
  for (int64_t first = 0, count = 0; first < p.rows; first += count) {
    const int64_t left = p.rows - first;
    count = left <= kBatchRows ? left : left < kBatchRows + tiles.rows ? kBatchRows / 2 : kBatchRows;
    if (is_tall) count = std::min(left, tiles.rows);
    const Interval rows{p.first_row + first, p.first_row + first + count};
    p.result->prefetch_bytes(rows, p.first_column);
    HWY_ALIGN int32_t sums[kBatchRows * kMaxPanelWidth];
    for (int64_t r = 0, to_go = ceil_div(count, tiles.rows); to_go > 0; --to_go) {
      const int64_t height = count - r == to_go * tiles.rows ? tiles.rows : ceil_div(count - r, to_go);
      (height == tiles.rows ? full_tile : tiles.find(height, p.columns))(job, first + r, sums + r * width);
      r += height;
    }
    for (int64_t j = 0; row_sums && j < p.columns; j += kLanes) {
      const VI zero_point = load(kColumnZeroPoints, j);
      for (int64_t r = 0; r < count; ++r) {
        int32_t* const sum = sums + r * width + j;
        hn::Store(hn::Load(DI(), sum) - hn::Set(DI(), row_sums[first + r]) * zero_point, DI(), sum);
      }
    }
    kernels::store_sums(sums, width, rows, {p.first_column, p.first_column + p.columns}, *p.result);
  }
}

void flip_signs(const uint8_t* from, int64_t count, uint8_t* to) {
  const hn::ScalableTag<uint8_t> d8;
  constexpr int64_t kBytes = HWY_LANES(uint8_t);
  int64_t i = 0;
  for (; i + kBytes <= count; i += kBytes)
    hn::StoreU(hn::Xor(hn::LoadU(d8, from + i), hn::Set(d8, 0x80)), d8, to + i);
  for (; i < count; ++i) to[i] = from[i] ^ 0x80;
}

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

namespace {

/// Collects the PanelNotes of the quads that it is shown, column after column.
class PanelSurvey {
 public:
  void add(const int8_t (&four)[4]) {
    EBB_UNROLLED for (int lane = 0; lane < 2; ++lane) {
      const int32_t first = four[2 * lane], second = four[2 * lane + 1];
      may_saturate_ |= std::abs(first + second) > 128;
      energies_[0][lane] += first * first + second * second;
    }
    if (++quads_ % kShortestRun == 0) end_runs(false);
  }

  void end_column() {
    end_runs(true);
    quads_ = 0;
  }

  PanelNotes notes() const {
    PanelNotes notes{may_saturate_};
    for (size_t i = 0; i < kRunLengths; ++i) notes.most_energies[i] = INT16_MAX * INT16_MAX / largest_[i];
    return notes;
  }

 private:
  void end_runs(bool ends_all) {
    for (size_t i = 0; i < kRunLengths && (ends_all || quads_ % (kShortestRun << i) == 0); ++i) {
      for (int lane = 0; lane < 2; ++lane) {
        largest_[i] = std::max(largest_[i], energies_[i][lane]);
        if (i + 1 < kRunLengths) energies_[i + 1][lane] += energies_[i][lane];
        energies_[i][lane] = 0;
      }
    }
  }

  bool may_saturate_ = false;
  int64_t quads_ = 0;
  /// For each length, the current run's energy in both lanes. A finished run adds to the next length's.
  int32_t energies_[kRunLengths][2] = {};
  int32_t largest_[kRunLengths] = {1, 1, 1};
};

/// What to take from a column's bytes to make them signed: its zero point, if the differences fit. The
/// weights are then small, and the product needs no sums of rows.
uint8_t centre_of(const ByteMatrix& b, Interval steps, int64_t column) {
  const uint8_t middle = b.is_signed ? 0 : 0x80;
  if (b.zero_point(column) == middle) return middle;
  for (int64_t k = steps.begin; k < steps.end; ++k) {
    if (const int32_t weight = b.centred(k, column); weight < INT8_MIN || weight > INT8_MAX) return middle;
  }
  return b.zero_point(column);
}

}  // namespace

void pack_byte_panel(const Weights& weights, Interval steps, Interval columns, int64_t stride,
                     std::byte* panel) {
  const ByteMatrix& b = weights.bytes;
  const int64_t step = b.row_stride;
  std::fill_n(panel, stride * byte_column_bytes(steps.size()), std::byte{0});
  PanelSurvey survey;
  for (int64_t column = columns.begin; column < columns.end; ++column) {
    const uint8_t* const source = b.data + column * b.column_stride;
    const uint8_t centre = centre_of(b, steps, column);
    int32_t* target = reinterpret_cast<int32_t*>(panel) + (column - columns.begin);
    int64_t sum = 0, pairs = 0;
    for (int64_t k = steps.begin; k < steps.end; k += 4, target += stride) {
      int8_t four[4];
      EBB_UNROLLED for (int64_t i = 0; i < 4; ++i) {
        four[i] = static_cast<int8_t>(k + i < steps.end ? source[(k + i) * step] - centre : 0);
      }
      sum += four[0] + four[1] + four[2] + four[3];
      pairs += four[0] * four[1] + four[2] * four[3];
      survey.add(four);
      std::memcpy(target, four, sizeof four);
    }
    survey.end_column();
    target[kColumnSums * stride] = static_cast<int32_t>(sum);
    target[kColumnZeroPoints * stride] = static_cast<int8_t>(b.zero_point(column) - centre);
    target[kColumnPairs * stride] = static_cast<int32_t>(pairs);
  }
  const PanelNotes notes = survey.notes();
  std::memcpy(panel + 4 * stride * (byte_quads(steps.size()) + kPanelNotes), &notes, sizeof notes);
}

void multiply_byte_tiles(const PanelProduct& p, const ByteTiles& tiles, const void* a, const void* b) {
  once([] { return EBB_DISPATCH(multiply_byte_tiles); })(p, tiles, a, b);
}

void flip_signs(const uint8_t* from, int64_t count, uint8_t* to) {
  EBB_DISPATCH(flip_signs)(from, count, to);
}

}  // namespace ebb::kernels
#endif
