// A float32 micro-kernel that skips the zeros of A, of which a ReLU leaves about half.
//
// It takes a row at a time. Each element that is not zero multiplies a *strip* of several panels straight
// from the L1 cache. That needs a load for every multiply-add, which x86 cores can just sustain. The steps
// are added in the order of the float32 tile, so if B is finite the two give the same bits.

#include <array>
#include <bit>
#include <utility>

#include "cpu/products/micro/micro_kernel.h"
#include "cpu/simd/dispatch.h"
#include "platform/cpu.h"

#include "cpu/simd/targets.h"

#include "cpu/products/micro/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
namespace {

// The vectors in a strip: enough independent sums to hide the latency of a multiply-add.
constexpr int kVectors = 8;
constexpr int64_t kStrip = kVectors * kLanes;
constexpr int64_t kPanel = kPanelVectors * kLanes;
constexpr int64_t kSampleRows = 4;

/// B is taken a slice of rows at a time, which stays in the L1 cache while all rows of A use it.
int64_t slice_length() {
  return std::clamp<int64_t>(cache_sizes().l1 * 3 / 4 / (kStrip * int64_t{sizeof(float)}) / 16 * 16, 32, 64);
}

HWY_INLINE const float* segment_of(const PanelProduct& p, int64_t segment, int64_t row) {
  return p.a_rows ? p.a_rows[segment * p.rows + row] : p.a.from(row, 0).data;
}

/// One bit for each of up to 64 elements, set unless it is zero.
HWY_INLINE uint64_t nonzero_bits(const float* a, int64_t count) {
  uint64_t bits = 0;
  const auto add = [&](int64_t k, auto at) EBB_LAMBDA {
    std::array<uint8_t, 8> bytes{};
    hn::StoreMaskBits(D(), hn::Not(at.load(a + k) == hn::Zero(D())), bytes.data());
    // Reading more bytes than were written would wait for the store to reach the cache.
    for (int64_t i = 0; i < kLanes / 8; ++i) bits |= uint64_t{bytes[i]} << (k + 8 * i);
  };
  if (count == 64) {
    EBB_UNROLLED for (int64_t k = 0; k < 64; k += kLanes) add(k, lanes::Whole());
  } else {
    lanes::for_each(count, add);
  }
  return bits;
}

/// Draws the rows of a strip into the L2 cache, a few at a time.
class StripPrefetcher {
 public:
  StripPrefetcher(const float* first, int64_t floats, int64_t panel_step, int64_t steps)
      : next_(first),
        end_(first + floats),
        panel_step_(panel_step),
        pace_(round_up(ceil_div(floats, steps), 16)) {}

  HWY_INLINE void advance() {
    for (const float* stop = next_ + std::min(pace_, end_ - next_); next_ < stop; next_ += 16) {
      EBB_UNROLLED for (int64_t panel = 0; panel < kStrip / kPanel; ++panel) {
        __builtin_prefetch(next_ + panel * panel_step_, 0, 2);
      }
    }
  }

 private:
  const float* next_;
  const float* end_;
  int64_t panel_step_, pace_;
};

/// Consecutive steps of the sums, within one segment.
struct Slice {
  int64_t segment, start, length;
};

template <bool kFirst, bool kLast>
HWY_NOINLINE void multiply_slice(const PanelProduct& p, Slice slice, int64_t panel_step, float* partial_sums,
                                 StripPrefetcher prefetcher) {
  constexpr int64_t kRowsAhead = 4;
  const float* const b = p.b_floats() + (slice.segment * p.depth + slice.start) * kPanel;
  const int64_t rows = p.rows;
  const auto row_of_a = [&](int64_t row) {
    return segment_of(p, slice.segment, std::min(row, rows - 1)) + slice.start;
  };
  // A row's bits are found a row early, so that the end of its loop is known long before its sums are.
  const float* next_a = row_of_a(0);
  uint64_t next_bits = nonzero_bits(next_a, slice.length);
  for (int64_t row = 0; row < rows; ++row, partial_sums += kStrip) {
    const float* const a = std::exchange(next_a, row_of_a(row + 1));
    uint64_t bits = std::exchange(next_bits, nonzero_bits(next_a, slice.length));
    Tile<1, kVectors> tile;
    V(&sums)[kVectors] = tile.sums[0];
    EBB_UNROLLED for (int v = 0; v < kVectors; ++v) {
      sums[v] = kFirst ? hn::Zero(D()) : hn::LoadU(D(), partial_sums + v * kLanes);
    }
    prefetcher.advance();
    const float* const later_a = row_of_a(row + kRowsAhead);
    EBB_UNROLLED for (int64_t k = 0; k < 64; k += 16)
        __builtin_prefetch(later_a + std::min(k, slice.length - 1));
    if (kLast && row + kRowsAhead < rows) {
      const float* c = p.c + (row + kRowsAhead) * p.c_stride;
      EBB_UNROLLED for (int64_t j = 0; j < kStrip; j += 16) __builtin_prefetch(c + j, 0, 2);
    }
    for (; bits != 0; bits &= bits - 1) {
      const auto k = static_cast<int64_t>(hwy::Num0BitsBelowLS1Bit_Nonzero64(bits));
      const V element = hn::Set(D(), a[k]);
      const float* weights = b + k * kPanel;
      EBB_UNROLLED for (int first = 0; first < kVectors; first += kPanelVectors) {
        if (first > 0) weights += panel_step;
        asm("" : "+r"(weights));  // Or the compiler works out each vector's address on its own.
        EBB_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
          sums[first + v] = hn::MulAdd(element, hn::LoadU(D(), weights + v * kLanes), sums[first + v]);
        }
      }
    }
    if constexpr (kLast) {
      tile.finish(p, row, nullptr, lanes::Whole());
      finish_slow_part(p, row, 1);
    } else {
      EBB_UNROLLED for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[v], D(), partial_sums + v * kLanes);
    }
  }
}

/// Judges A by a few of its rows.
bool has_enough_zeros(const PanelProduct& p) {
  int64_t nonzeros = 0;
  for (int64_t sample = 0; sample < kSampleRows; ++sample) {
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      const float* a = segment_of(p, segment, (2 * sample + 1) * p.rows / (2 * kSampleRows));
      for (int64_t k = 0; k < p.depth; k += 64)
        nonzeros += std::popcount(nonzero_bits(a + k, std::min<int64_t>(64, p.depth - k)));
    }
  }
  // A step costs more here than in the tile: the two take about as long when three fifths are not zero.
  return 2 * nonzeros < kSampleRows * p.segments * p.depth;
}

/// A sum that has underflowed is a zero with a sign, which adding a zero can change and skipping it cannot.
/// So that the choice of routine shows in no bit, both add a bias, if only of +0.
PanelProduct with_bias(PanelProduct p) {
  static constexpr float kNoBias[kStrip] = {};
  if (!p.epilogue.bias) p.epilogue.bias = kNoBias;
  return p;
}

void multiply_dense(const PanelProduct& p) { multiply_float32(with_bias(p)); }

void multiply_sparse(const PanelProduct& product) {
  const PanelProduct p = with_bias(product);
  const int64_t panel_step = p.panel_bytes / int64_t{sizeof(float)};
  auto* const partial_sums = reinterpret_cast<float*>(p.scratch);
  const int64_t longest = slice_length();
  const int64_t depth = p.segments * p.depth;
  for (int64_t k = 0; k < depth;) {
    const Slice slice{k / p.depth, k % p.depth, std::min(longest, p.depth - k % p.depth)};
    const bool is_first = k == 0;
    k += slice.length;
    const bool is_last = k == depth;
    const int64_t upcoming =
        std::min(longest * kPanel, is_last ? p.upcoming_bytes / 4 : (depth - k) * kPanel);
    const StripPrefetcher prefetcher(
        is_last ? reinterpret_cast<const float*>(p.upcoming) : p.b_floats() + k * kPanel, upcoming,
        panel_step, p.rows);
    const auto run = is_first ? (is_last ? multiply_slice<true, true> : multiply_slice<true, false>)
                              : (is_last ? multiply_slice<false, true> : multiply_slice<false, false>);
    run(p, slice, panel_step, partial_sums, prefetcher);
  }
}

constexpr int64_t partial_sums_bytes(int64_t rows, int64_t /*depth*/) {
  return rows * kStrip * int64_t{sizeof(float)};
}

}  // namespace

const MicroKernel* sparse_kernel() {
  static constexpr MicroKernel kKernel{.name = "sparse",
                                       .panel_width = kPanel,
                                       .column_unit = kLanes,
                                       .longest_chain = kLongestChain,
                                       .column_bytes = float32_column_bytes,
                                       .pack_panel = pack_float32_panel,
                                       .multiply = multiply_dense,
                                       .multiply_few = multiply_sparse,
                                       .few_rows = INT64_MAX,
                                       .few_panels = kStrip / kPanel,
                                       .suits_few = has_enough_zeros,
                                       .scratch_bytes = partial_sums_bytes};
  return &kKernel;
}
#else
const MicroKernel* sparse_kernel() { return nullptr; }
#endif

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

const MicroKernel* sparse_kernel() { return EBB_DISPATCH(sparse_kernel)(); }

}  // namespace ebb::kernels
#endif
