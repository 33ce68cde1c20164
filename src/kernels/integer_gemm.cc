#include "kernels/integer_gemm.h"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.h"
#include "core/parallel.h"
#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

using DI = hn::RebindToSigned<D>;
using VI = hn::Vec<DI>;

constexpr int64_t kWidth = kPanelVectors * kLanes;
using Sums = int32_t[kTileRows][kWidth];

// In each lane: sum + the dot product of a's four unsigned bytes with b's four signed ones.
template <bool kVnni>
HWY_INLINE VI add_dot(VI sum, VI a, VI b) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (kVnni) {
    // The intrinsic would need a whole further target.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  // Through 16 bits, even bytes and then odd ones. The instruction that multiplies bytes saturates.
  const hn::Repartition<int16_t, DI> d16;
  const auto a_even = hn::BitCast(d16, hn::And(a, hn::Set(DI(), 0x00FF00FF)));
  const auto a_odd = hn::BitCast(d16, hn::ShiftRight<8>(hn::BitCast(hn::Repartition<uint16_t, DI>(), a)));
  const auto b_even = hn::ShiftRight<8>(hn::ShiftLeft<8>(hn::BitCast(d16, b)));
  const auto b_odd = hn::ShiftRight<8>(hn::BitCast(d16, b));
  VI unused = hn::Zero(DI());  // On x86 the first sum gets both products.
  sum = hn::ReorderWidenMulAccumulate(DI(), a_even, b_even, sum, unused);
  return hn::ReorderWidenMulAccumulate(DI(), a_odd, b_odd, sum, unused);
#else
  EBB_UNROLLED for (int shift = 0; shift < 32; shift += 8) {
    const VI a_byte = hn::And(hn::ShiftRightSame(a, shift), hn::Set(DI(), 0xFF));
    sum = sum + a_byte * hn::ShiftRight<24>(hn::ShiftLeftSame(b, 24 - shift));
  }
  return sum;
#endif
}

// Rows past `rows` repeat the last.
template <int kRows, bool kVnni>
void multiply_bytes(const uint8_t* first_row, int64_t rows, int64_t depth, const int32_t* b,
                    Prefetcher<2>& shared, Sums& result) {
  Prefetcher prefetcher = shared;
  const uint8_t* a[kRows];
  VI sums[kRows][kPanelVectors];
  EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
    a[r] = first_row + std::min<int64_t>(r, rows - 1) * depth;
    EBB_UNROLLED for (VI& sum : sums[r]) sum = hn::Zero(DI());
  }
  const auto step = [&](const auto& four_of_row) EBB_LAMBDA {
    VI b_row[kPanelVectors];
    EBB_UNROLLED for (int v = 0; v < kPanelVectors; ++v) b_row[v] = hn::LoadU(DI(), b + v * kLanes);
    EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
      const VI four = hn::Set(DI(), four_of_row(r));
      EBB_UNROLLED for (int v = 0; v < kPanelVectors; ++v) sums[r][v] =
          add_dot<kVnni>(sums[r][v], four, b_row[v]);
    }
    b += kWidth;
  };
  const int64_t whole = depth / 4 * 4;
  for (int64_t k = 0; k < whole; k += 4) {
    prefetcher.advance();
    step([&](int r) EBB_LAMBDA {
      int32_t four = 0;
      std::memcpy(&four, a[r] + k, sizeof four);
      return four;
    });
  }
  if (whole < depth) {  // B is padded with zeros, so repeating the last byte does no harm.
    step([&](int r) EBB_LAMBDA {
      return a[r][whole] | a[r][std::min(whole + 1, depth - 1)] << 8 | a[r][depth - 1] << 16;
    });
  }
  EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
    EBB_UNROLLED for (int v = 0; v < kPanelVectors; ++v) hn::StoreU(sums[r][v], DI(), result[r] + v * kLanes);
  }
  shared = prefetcher;
}

using ByteTile = decltype(&multiply_bytes<2, false>);

ByteTile tile_for(int64_t rows) {
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni")) {
    return rows > 4 ? multiply_bytes<6, true> : rows > 2 ? multiply_bytes<4, true> : multiply_bytes<2, true>;
  }
#endif
  return rows > 2 ? multiply_bytes<4, false> : multiply_bytes<2, false>;
}

// Widening needs registers of its own.
int64_t tile_rows() { return tile_for(6) == tile_for(4) ? 4 : 6; }

int32_t centred_sum(const uint8_t* row, int64_t depth, uint8_t zero_point) {
  VI sums = hn::Zero(DI());
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes)
    sums = sums + hn::PromoteTo(DI(), hn::LoadU(hn::Rebind<uint8_t, D>(), row + k));
  int64_t sum = hn::GetLane(hn::SumOfLanes(DI(), sums));
  for (; k < depth; ++k) sum += row[k];
  return static_cast<int32_t>(sum - depth * zero_point);
}

}  // namespace

// sum (a - za)(b - zb) = sum a b - za sum b - zb sum (a - za)
void multiply_byte_panel(const IntegerGemm& g, int64_t first_row, int64_t last_row, int64_t column) {
  const int64_t panel_size = packed_byte_rows(g.depth) * kWidth;
  const int32_t* b = g.packed_b + column / kWidth * panel_size;
  const int32_t* column_sums = b + panel_size - 2 * kWidth;
  const int32_t* b_zero_points = column_sums + kWidth;
  const PanelProduct p{.columns = std::min(kWidth, g.columns - column),
                       .b = reinterpret_cast<const float*>(b),
                       .c = static_cast<float*>(g.c) + column,
                       .c_stride = g.columns,
                       .epilogue = g.epilogue.from(0, column),
                       .upcoming = reinterpret_cast<const float*>(b + panel_size),
                       .upcoming_size = column + kWidth < g.columns ? panel_size : 0};
  const bool is_symmetric =
      std::all_of(b_zero_points, b_zero_points + p.columns, [](int32_t z) { return z == 0; });
  HWY_ALIGN float scales[kWidth] = {};
  HWY_ALIGN float biases[kWidth] = {};
  for (int64_t j = 0; g.scales && j < p.columns; ++j) scales[j] = g.scales[(column + j) * g.scale_stride];
  if (p.epilogue.bias) std::copy_n(p.epilogue.bias, p.columns, biases);
  HWY_ALIGN int32_t offsets[kWidth];
  for (int64_t j = 0; j < kWidth; j += kLanes) {
    hn::Store(hn::LoadU(DI(), column_sums + j) * hn::Set(DI(), g.zero_point), DI(), offsets + j);
  }

  const int64_t height = tile_rows();
  Prefetcher<2> prefetcher(p, ceil_div(last_row - first_row, height) * (g.depth / 4));
  const bool is_float = g.scales != nullptr;
  const float* addend = joins_late(p.epilogue) ? nullptr : p.epilogue.other;
  for (int64_t row = first_row; row < last_row; row += height) {
    const int64_t rows = std::min(height, last_row - row);
    HWY_ALIGN Sums sums;
    tile_for(rows)(g.a + row * g.depth, rows, g.depth, b, prefetcher, sums);
    for (int64_t r = 0; r < rows; ++r) {
      if (!is_symmetric) {
        const VI row_sum = hn::Set(DI(), centred_sum(g.a + (row + r) * g.depth, g.depth, g.zero_point));
        for (int64_t j = 0; j < kWidth; j += kLanes) {
          hn::Store(hn::Load(DI(), sums[r] + j) - row_sum * hn::LoadU(DI(), b_zero_points + j), DI(),
                    sums[r] + j);
        }
      }
      float* c = p.c + (row + r) * p.c_stride;
      const float* other = addend ? addend + (row + r) * p.epilogue.other_stride : nullptr;
      lanes::for_each(p.columns, [&](int64_t j, auto at) EBB_LAMBDA {
        const VI sum = hn::Load(DI(), sums[r] + j) - hn::Load(DI(), offsets + j);
        if (!is_float) return at.store(hn::BitCast(D(), sum), c + j);
        const V value = hn::ConvertTo(D(), sum) * hn::Load(D(), scales + j) + hn::Load(D(), biases + j);
        at.store(other ? value + at.load(other + j) : value, c + j);
      });
    }
    finish_in_place(p, row, rows, false);
  }
}

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

void pack_bytes(const ByteMatrix& b, int64_t depth, int64_t columns, int32_t* packed) {
  const int64_t width = panel_width();
  const int64_t panel_size = packed_byte_rows(depth) * width;
  const uint8_t flip = b.is_signed ? 0 : 0x80;  // Moves unsigned weights, and their zero points, down by 128.
  parallel_for(
      ceil_div(columns, width), grain_for(static_cast<double>(panel_size)), [&](int64_t begin, int64_t end) {
        std::fill(packed + begin * panel_size, packed + end * panel_size, 0);
        for (int64_t j = begin * width; j < std::min(end * width, columns); ++j) {
          int32_t* target = packed + j / width * panel_size + j % width;
          const uint8_t* source = b.data + j * b.column_stride;
          const int64_t step = b.row_stride;
          int64_t sum = 0;
          for (int64_t k = 0; k < depth; k += 4, target += width) {
            uint32_t four = 0;
#pragma GCC unroll 4
            for (int64_t i = 0; i < 4; ++i) {
              const uint8_t byte = k + i < depth ? source[(k + i) * step] ^ flip : 0;
              four |= uint32_t{byte} << 8 * i;
              sum += static_cast<int8_t>(byte);
            }
            *target = static_cast<int32_t>(four);
          }
          target[0] = static_cast<int32_t>(sum);
          target[width] =
              static_cast<int8_t>((b.zero_points ? b.zero_points[j * b.zero_point_stride] : 0) ^ flip);
        }
      });
}

void integer_gemm(const IntegerGemm& g) {
  constexpr int64_t kBlockBytes = 128 << 10;
  constexpr int64_t kEnoughRows = 48;  // To pay for fetching a panel.
  constexpr double kMacsPerNanosecond = 160;
  const int64_t width = panel_width();
  const int64_t panels = ceil_div(g.columns, width);
  int64_t blocks = ceil_div(g.rows, std::max(kEnoughRows, kBlockBytes / std::max<int64_t>(g.depth, 1)));
  if (g.rows >= kEnoughRows * thread_count()) blocks = round_up(blocks, thread_count());
  const int64_t units = ceil_div(g.rows, kTileRows);
  const auto start = [&](int64_t block) { return std::min(g.rows, units * block / blocks * kTileRows); };
  const double task_macs = static_cast<double>((start(1) + 8) * width) * static_cast<double>(g.depth + 16);
  const auto kernel = EBB_DISPATCH(multiply_byte_panel);
  parallel_for(blocks * panels, grain_for(task_macs / kMacsPerNanosecond), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      kernel(g, start(task / panels), start(task / panels + 1), task % panels * width);
    }
  });
}

}  // namespace ebb::kernels
#endif
