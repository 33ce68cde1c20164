// What all register tiles share: their sums and the epilogue. Included once per target.
#if defined(EBB_KERNELS_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EBB_KERNELS_TILE_INL_H_
#undef EBB_KERNELS_TILE_INL_H_
#else
#define EBB_KERNELS_TILE_INL_H_
#endif

#include <algorithm>

#include "cpu/products/micro/micro_kernel.h"
#include "cpu/products/micro/prefetcher.h"
#include "cpu/simd/activation-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces): each kernel file keeps its own copy.

using D = lanes::Tag;
using V = lanes::Floats;
using DI = hn::RebindToSigned<D>;
using VI = hn::Vec<DI>;
constexpr int64_t kLanes = lanes::kCount;
constexpr int64_t kLineFloats = kLineBytes / sizeof(float);
/// `panel_width` in vectors. The sums, a row of B and an element of A must fit the registers: 32 of them,
/// or 16.
constexpr int kPanelVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

/// A sum is cut into chains of at most this length, which bounds its rounding error.
constexpr int64_t kLongestChain = 512;

/// A distance between rows of so many floats. An odd count of cache lines spreads them over the cache's sets.
constexpr int64_t spread_stride(int64_t floats) { return round_up(floats, kLineFloats) | kLineFloats; }

inline bool is_clamp(const Activation& activation) {
  return activation.kind == Activation::kRelu || activation.kind == Activation::kClamp;
}
inline bool joins_late(const Epilogue& epilogue) {
  return epilogue.other && epilogue.join != Join::kAddBefore;
}

/// Whether `Tile::finish` leaves something for `finish_in_place`.
inline bool has_slow_epilogue(const Epilogue& epilogue) {
  return joins_late(epilogue) ||
         (epilogue.activation.kind != Activation::kNone && !is_clamp(epilogue.activation));
}

/// The part of the epilogue that is too long to repeat in every tile. It finds C still in L1.
[[maybe_unused]] HWY_NOINLINE void finish_in_place(const PanelProduct& p, int64_t first_row, int64_t rows,
                                                   bool is_activated) {
  const Epilogue& epilogue = p.epilogue;
  float* c = p.c + first_row * p.c_stride;
  if (!is_activated) activate_rows(epilogue.activation, c, rows, p.columns, p.c_stride);
  if (!joins_late(epilogue)) return;
  const bool adds = epilogue.join == Join::kAddAfter;
  for (int64_t r = 0; r < rows; ++r, c += p.c_stride) {
    const float* other = epilogue.other + (first_row + r) * epilogue.other_stride;
    lanes::for_each(p.columns, [&](int64_t j, auto at) EBB_LAMBDA {
      at.store(adds ? at.load(c + j) + at.load(other + j) : at.load(c + j) * at.load(other + j), c + j);
    });
  }
}

/// The same for rows whose `Tile::finish` is done.
HWY_INLINE void finish_slow_part(const PanelProduct& p, int64_t first_row, int64_t rows) {
  if (has_slow_epilogue(p.epilogue)) finish_in_place(p, first_row, rows, is_clamp(p.epilogue.activation));
}

/// Calls `finish_slow_part` for the rows of a few tiles at once, which overlap better than those of one.
class SlowPart {
 public:
  explicit SlowPart(int64_t first_row) : done_(first_row) {}

  /// The tiles before this row are finished.
  HWY_INLINE void reach(const PanelProduct& p, int64_t row) {
    if (row - done_ >= 20) flush(p, row);
  }
  HWY_INLINE void flush(const PanelProduct& p, int64_t row) {
    if (row > done_) finish_slow_part(p, done_, row - done_);
    done_ = row;
  }

 private:
  int64_t done_;
};

/// The sums for the part of C that starts at some row.
template <int kRows, int kVectors>
struct Tile {
  V sums[kRows][kVectors];

  HWY_INLINE Tile() {}  // An implicit one lacks the target's attributes, which NEON's vectors need.

  /// Calls `f(sum, row, column, access)`, where `last` is the access to the last vector of a row.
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

  /// Multiplies the columns by `b_scales`, if there are any, applies the epilogue, and stores the sums.
  /// A last vector that is not full needs a second copy of all that code, which takes long to compile. So
  /// unless kInlinesEdge, such a tile is finished a row at a time, by a function that all heights share.
  template <bool kInlinesEdge>
  HWY_INLINE void finish(const PanelProduct& p, int64_t row, const float* b_scales = nullptr) {
    const int64_t last_lanes = p.columns - (kVectors - 1) * kLanes;
    if (kLanes == 1 || last_lanes >= kLanes) {
      finish(p, row, b_scales, lanes::Whole());
    } else if constexpr (kInlinesEdge) {
      finish(p, row, b_scales, lanes::Part{last_lanes});
    } else {
      HWY_ALIGN float stored[kRows][kVectors * kLanes];
      for_each(lanes::Whole(),
               [&](V& sum, int r, int64_t j, auto at) EBB_LAMBDA { at.store(sum, &stored[r][j]); });
      Tile<1, kVectors>::finish_stored(p, row, kRows, b_scales, stored[0]);
    }
  }

  HWY_NOINLINE static void finish_stored(const PanelProduct& p, int64_t row, int64_t rows,
                                         const float* b_scales, const float* stored) {
    for (const int64_t end = row + rows; row < end; ++row, stored += kVectors * kLanes) {
      Tile tile;
      tile.for_each(lanes::Whole(),
                    [&](V& sum, int, int64_t j, auto at) EBB_LAMBDA { sum = at.load(stored + j); });
      tile.finish(p, row, b_scales, lanes::Part{p.columns - (kVectors - 1) * kLanes});
    }
  }

  template <class Access>
  HWY_INLINE void finish(const PanelProduct& p, int64_t row, const float* b_scales, Access last) {
    const auto add = [&](const float* matrix, int64_t stride) EBB_LAMBDA {
      const float* from = matrix + row * stride;
      for_each(last, [&](V& sum, int r, int64_t j, auto at)
                         EBB_LAMBDA { sum = sum + at.load(from + r * stride + j); });
    };
    const Epilogue& epilogue = p.epilogue;
    const auto multiply = [&](const float* factors) EBB_LAMBDA {
      for_each(last, [&](V& sum, int, int64_t j, auto at) EBB_LAMBDA { sum = sum * at.load(factors + j); });
    };
    if (b_scales) multiply(b_scales);
    if (p.accumulate) add(p.c, p.c_stride);
    if (epilogue.scale) multiply(epilogue.scale);
    if (epilogue.bias) add(epilogue.bias, 0);
    if (epilogue.other && !joins_late(epilogue)) add(epilogue.other, epilogue.other_stride);
    if (const Activation& activation = epilogue.activation; is_clamp(activation)) {
      const float low = activation.kind == Activation::kRelu ? 0 : activation.alpha;
      const float high = activation.kind == Activation::kRelu ? math::kInfinity : activation.beta;
      for_each(last, [&](V& sum, int, int64_t, auto) EBB_LAMBDA { sum = math::clamp(sum, low, high); });
    }
    const int64_t stride = p.c_stride;
    float* c = p.c + row * stride;
    for_each(last, [&](V& sum, int r, int64_t j, auto at) EBB_LAMBDA { at.store(sum, c + r * stride + j); });
  }
};

// Packing for the micro-kernels whose operands are plain floats.

constexpr int64_t float32_column_bytes(int64_t depth) { return depth * int64_t{sizeof(float)}; }

inline void pack_float32_panel(const Weights& b, Interval steps, Interval columns, int64_t stride,
                               std::byte* panel) {
  kernels::pack_rows(b.floats.from(steps.begin, columns.begin), steps.size(), columns.size(),
                     reinterpret_cast<float*>(panel), stride);
}

inline void unpack_float32_panel(const std::byte* panel, int64_t /*depth*/, int64_t stride, Interval steps,
                                 Interval columns, float* to) {
  for (int64_t k = steps.begin; k < steps.end; ++k) {
    for (int64_t j = columns.begin; j < columns.end; ++j)
      *to++ = reinterpret_cast<const float*>(panel)[k * stride + j];
  }
}

constexpr int64_t copied_rows_bytes(int64_t rows, int64_t /*segments*/, int64_t depth) {
  return rows * spread_stride(depth) * int64_t{sizeof(float)};
}

inline void copy_float32_rows(PanelProduct& p) {
  auto* const copy = reinterpret_cast<float*>(p.packed_rows);
  kernels::pack_rows(p.a, p.rows, p.depth, copy, spread_stride(p.depth));
  p.a = {copy, spread_stride(p.depth)};
}

}  // namespace

/// The float32 micro-kernel's `multiply`, and the same with a factor for each column of B.
void multiply_float32(const PanelProduct& p);
void multiply_scaled(const PanelProduct& p, const float* b_scales);
/// The same bits for one or two rows with adjacent columns, and a whole panel of at least kLanes steps whose
/// columns are contiguous. Packing it would take longer than multiplying by it.
void multiply_transposed(const PanelProduct& p);

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
