#include "kernels/sparse_product.h"

#include <cstdlib>

#include "core/cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sparse_product.cc"
#include <hwy/foreach_target.h>

#include "kernels/dispatch.h"
#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

// Enough sums to hide the latency of one.
constexpr int kVectors = 8;
constexpr int64_t kStrip = kVectors * kLanes;
constexpr int64_t kPanel = kTileVectors * kLanes;
constexpr int64_t kSampleRows = 4;

/// B is taken a slice of rows at a time, which stays in the L1 cache while all rows of A use it.
int64_t slice_length() {
  static const int64_t length =
      getenv("SL") ? atoi(getenv("SL"))
                   : std::clamp<int64_t>(
                         cache_sizes().l1 * 3 / 4 / (kStrip * int64_t{sizeof(float)}) / 16 * 16, 32, 128);
  return length;
}

/// The nonzero elements of each row of the first slice, then of the second, and so on.
struct Lists {
  Lists(int64_t rows, int64_t segments, int64_t length) {
    // A whole vector is stored past the last element.
    const int64_t capacity = round_up(rows * segments * length + kLanes, 32);
    values_ = rows * kStrip * int64_t{sizeof(float)};
    offsets_ = values_ + capacity * int64_t{sizeof(float)};
    counts_ = offsets_ + capacity * int64_t{sizeof(int16_t)};
    bytes = counts_ + rows * segments * ceil_div(length, slice_length());
  }

  float* partial_sums(std::byte* scratch) const { return reinterpret_cast<float*>(scratch); }
  float* values(std::byte* scratch) const { return reinterpret_cast<float*>(scratch + values_); }
  /// In bytes, from the slice's first row in a panel.
  int16_t* offsets(std::byte* scratch) const { return reinterpret_cast<int16_t*>(scratch + offsets_); }
  uint8_t* counts(std::byte* scratch) const { return reinterpret_cast<uint8_t*>(scratch + counts_); }

  int64_t bytes;

 private:
  int64_t values_, offsets_, counts_;
};

HWY_INLINE const float* segment_of(const PanelProduct& p, int64_t segment, int64_t row) {
  return p.a_rows ? p.a_rows[segment * p.rows + row] : p.a.from(row, 0).data;
}

/// True for NaN.
HWY_INLINE auto is_nonzero(V v) { return hn::Not(v == hn::Zero(D())); }

bool has_enough_zeros(const PanelProduct& p) {
  size_t nonzeros = 0;
  for (int64_t sample = 0; sample < kSampleRows; ++sample) {
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      const float* a = segment_of(p, segment, (2 * sample + 1) * p.rows / (2 * kSampleRows));
      lanes::for_each(p.depth, [&](int64_t k, auto at) EBB_LAMBDA {
        nonzeros += hn::CountTrue(D(), is_nonzero(at.load(a + k)));
      });
    }
  }
  const int64_t percent = getenv("PC") ? atoi(getenv("PC")) : 60;
  return 100 * static_cast<int64_t>(nonzeros) < percent * kSampleRows * p.segments * p.depth;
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

struct Cursor {
  const float* value;
  const int16_t* offset;
  const uint8_t* count;
};

template <bool kFirst, bool kLast>
HWY_NOINLINE Cursor multiply_slice(const PanelProduct& product, const float* b, int64_t panel_step, Cursor at,
                                   float* partial_sums, StripPrefetcher prefetcher) {
  const PanelProduct p = product;  // A copy, which no store can alias.
  for (int64_t row = 0; row < p.rows; ++row, partial_sums += kStrip) {
    Tile<1, kVectors> tile;
    V(&sums)[kVectors] = tile.sums[0];
    EBB_UNROLLED for (int v = 0; v < kVectors; ++v) {
      sums[v] = kFirst ? hn::Zero(D()) : hn::LoadU(D(), partial_sums + v * kLanes);
    }
    prefetcher.advance();
    if (constexpr int64_t kAhead = 4; kLast && row + kAhead < p.rows) {
      const float* c = p.c + (row + kAhead) * p.c_stride;
      EBB_UNROLLED for (int64_t j = 0; j < kStrip; j += 16) __builtin_prefetch(c + j, 0, 2);
    }
    const int64_t count = *at.count++;
    at.value += count;
    at.offset += count;
    for (int64_t i = -count; i < 0; ++i) {
      const V element = hn::Set(D(), at.value[i]);
      const auto* weights =
          reinterpret_cast<const float*>(reinterpret_cast<const std::byte*>(b) + at.offset[i]);
      EBB_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const float* from = weights + v / kTileVectors * panel_step + v % kTileVectors * kLanes;
        sums[v] = hn::MulAdd(element, hn::LoadU(D(), from), sums[v]);
      }
    }
    if constexpr (kLast) {
      tile.finish(p, row, lanes::Whole());
      if (has_slow_epilogue(p.epilogue)) finish_in_place(product, row, 1, is_clamp(p.epilogue.activation));
    } else {
      EBB_UNROLLED for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[v], D(), partial_sums + v * kLanes);
    }
  }
  return at;
}

}  // namespace

int64_t sparse_scratch(int64_t rows, int64_t segments, int64_t length) {
  return Lists(rows, segments, length).bytes;
}

bool are_finite(const float* values, int64_t count) {
  auto is_bad = hn::FirstN(D(), 0);
  lanes::for_each(count, [&](int64_t i, auto at) EBB_LAMBDA {
    is_bad = hn::Or(is_bad, hn::Not(hn::IsFinite(at.load(values + i))));
  });
  return hn::AllFalse(D(), is_bad);
}

bool list_nonzeros(const PanelProduct& product, std::byte* scratch) {
  const PanelProduct p = product;
  if (!has_enough_zeros(p)) return false;
  const hn::RebindToSigned<D> di;
  const hn::Rebind<int16_t, D> narrow;
  constexpr int32_t kRowBytes = kPanel * sizeof(float);
  const auto first_offsets = hn::Iota(di, 0) * hn::Set(di, kRowBytes);
  const Lists lists(p.rows, p.segments, p.depth);
  float* const values = lists.values(scratch);
  int16_t* const offsets = lists.offsets(scratch);
  uint8_t* count = lists.counts(scratch);
  const int64_t slice = slice_length();
  size_t end = 0;
  for (int64_t segment = 0; segment < p.segments; ++segment) {
    for (int64_t start = 0; start < p.depth; start += slice) {
      for (int64_t row = 0; row < p.rows; ++row) {
        const float* a = segment_of(p, segment, row) + start;
        const size_t begin = end;
        auto places = first_offsets;
        lanes::for_each(std::min(slice, p.depth - start), [&](int64_t k, auto at) EBB_LAMBDA {
          const V elements = at.load(a + k);
          const auto kept = is_nonzero(elements);
          hn::StoreU(hn::Compress(elements, kept), D(), values + end);
          hn::StoreU(hn::DemoteTo(narrow, hn::BitCast(di, hn::Compress(hn::BitCast(D(), places), kept))),
                     narrow, offsets + end);
          end += hn::CountTrue(D(), kept);
          places = places + hn::Set(di, kLanes * kRowBytes);
        });
        *count++ = static_cast<uint8_t>(end - begin);
      }
    }
  }
  return true;
}

void multiply_sparse(const PanelProduct& p, int64_t panel_step, std::byte* scratch) {
  const Lists lists(p.rows, p.segments, p.depth);
  Cursor at{lists.values(scratch), lists.offsets(scratch), lists.counts(scratch)};
  const int64_t slice = slice_length();
  const int64_t depth = p.segments * p.depth;
  for (int64_t k = 0; k < depth;) {
    const int64_t next = k + std::min(slice, p.depth - k % p.depth);
    const bool is_last = next == depth;
    const int64_t upcoming = std::min(slice * kPanel, is_last ? p.upcoming_size : (depth - next) * kPanel);
    const StripPrefetcher prefetcher(is_last ? p.upcoming : p.b + next * kPanel, upcoming, panel_step,
                                     p.rows);
    const auto run = k == 0 ? (is_last ? multiply_slice<true, true> : multiply_slice<true, false>)
                            : (is_last ? multiply_slice<false, true> : multiply_slice<false, false>);
    at = run(p, p.b + k * kPanel, panel_step, at, lists.partial_sums(scratch), prefetcher);
    k = next;
  }
}

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

int64_t strip_width() { return 8 * panel_lanes(); }

bool may_skip_zeros(int64_t columns, int64_t segment_length) {
  const bool is_x86 = active_isa() == Isa::kAvx2 || active_isa() == Isa::kAvx512;
  return is_x86 && columns >= strip_width() && segment_length >= 32;
}

bool are_finite(const float* values, int64_t count) { return EBB_DISPATCH(are_finite)(values, count); }

int64_t sparse_scratch(int64_t rows, int64_t segments, int64_t segment_length) {
  return EBB_DISPATCH(sparse_scratch)(rows, segments, segment_length);
}

bool list_nonzeros(const PanelProduct& product, std::byte* scratch) {
  return EBB_DISPATCH(list_nonzeros)(product, scratch);
}

void multiply_sparse(const PanelProduct& product, int64_t panel_step, std::byte* scratch) {
  EBB_DISPATCH(multiply_sparse)(product, panel_step, scratch);
}

}  // namespace ebb::kernels
#endif
