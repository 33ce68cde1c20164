// The micro-kernels for weights in blocks and rows that are rounded to bytes. The codes of a group are
// multiplied exactly, in integers, and the groups' sums are scaled and added in order, in float32.
//
// A lone row decodes the weights in registers. More rows share a chain that is unpacked to one byte for each
// code. Both go through `add_group`, so they give the same bits.

#include "cpu/products/blocks/byte_blocks.h"

#include <cstring>

#include "cpu/simd/targets.h"

#include "cpu/products/blocks/dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

/// The registers hold an integer and a float sum for each vector of a tile, where there are 32 of them.
constexpr int kByteTileRows = HWY_TARGET == HWY_AVX3 ? 6 : HWY_TARGET == HWY_AVX2 ? 4 : 3;

/// Adds one group to a tile. `a` is in the tile's first row, and `part` says which of its groups this is.
template <class Dot, int kRows, class Group>
HWY_INLINE void add_group(Tile<kRows, kBlockVectors>& tile, const RoundedSteps* a, int64_t a_stride, int part,
                          const Group& group) {
  decltype(Dot::start(0)) sums[kRows][kBlockVectors];
  EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
    EBB_UNROLLED for (int v = 0; v < kBlockVectors; ++v) sums[r][v] =
        Dot::start(a[r * a_stride].firsts[part]);
  }
  EBB_UNROLLED for (int i = 0; i < Group::kSteps / 4; ++i) {
    VU codes[kBlockVectors];
    EBB_UNROLLED for (int v = 0; v < kBlockVectors; ++v) codes[v] = group.codes(v, i);
    EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
      int32_t four = 0;
      std::memcpy(&four, a[r * a_stride].bytes + 16 * part + 4 * i, sizeof four);
      const VI bytes = hn::Set(DI(), four);
      EBB_UNROLLED for (int v = 0; v < kBlockVectors; ++v) sums[r][v] = Dot::add(sums[r][v], codes[v], bytes);
    }
  }
  EBB_UNROLLED for (int v = 0; v < kBlockVectors; ++v) {
    V exact[kRows];
    EBB_UNROLLED for (int r = 0; r < kRows; ++r) { exact[r] = hn::ConvertTo(D(), Dot::total(sums[r][v])); }
    // Taking a zero off before scaling is still exact, so that weights of zero add nothing.
    if (group.shift() == Shift::kZero) {
      const V zero = group.shift_of(v);
      EBB_UNROLLED for (int r = 0; r < kRows; ++r) exact[r] =
          hn::NegMulAdd(zero, splat(a[r * a_stride].sums[part]), exact[r]);
    }
    const V scale = group.scale(v);
    EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
      tile.sums[r][v] = hn::MulAdd(exact[r] * scale, splat(a[r * a_stride].scale), tile.sums[r][v]);
    }
    if (group.shift() == Shift::kOffset) {
      const V offset = group.shift_of(v);
      EBB_UNROLLED for (int r = 0; r < kRows; ++r) {
        tile.sums[r][v] = hn::MulAdd(offset, splat(a[r * a_stride].sums[part]), tile.sums[r][v]);
      }
    }
  }
}

/// A group in its packed block.
template <class Format, class Dot>
struct PackedGroup {
  static constexpr int kSteps = Format::kSteps;

  HWY_INLINE VU codes(int v, int i) const {
    const VU codes = format.codes({block, v}, g, i);
    return Dot::kBias == 0 ? codes : hn::Xor(codes, hn::Set(DU(), 0x80808080));
  }
  HWY_INLINE V scale(int v) const { return format.scale({block, v}, g); }
  HWY_INLINE Shift shift() const { return format.shift(); }
  HWY_INLINE V shift_of(int v) const { return format.shift_of({block, v}, g); }

  const Format& format;
  const std::byte* block;
  int g;
};

/// A group in the layout that UnpackedGroups describes.
template <int kSteps>
struct UnpackedWords {
  uint32_t codes[kSteps / 4][kBlockColumns];
  float scales[kBlockColumns];
  float shifts[kBlockColumns];
};

/// A group that `unpack_chain` wrote.
template <int kGroupSteps>
struct UnpackedGroup {
  static constexpr int kSteps = kGroupSteps;

  HWY_INLINE VU codes(int v, int i) const { return hn::LoadU(DU(), words->codes[i] + v * kLanes); }
  HWY_INLINE V scale(int v) const { return hn::LoadU(D(), words->scales + v * kLanes); }
  HWY_INLINE Shift shift() const { return kind_of_shift; }
  HWY_INLINE V shift_of(int v) const { return hn::LoadU(D(), words->shifts + v * kLanes); }

  const UnpackedWords<kSteps>* words;
  Shift kind_of_shift;
};

template <class Format, class Dot>
void multiply_packed_row(const PanelProduct& p) {
  const auto format = format_of<Format>(p.blocks);
  const auto* const a = reinterpret_cast<const RoundedSteps*>(p.packed_rows);
  BlockRow tile;
  tile.start(p, 0);
  stream_groups(format, p.b, p.depth, [&](const std::byte* block, int g, uint64_t k) EBB_LAMBDA {
    const int part = Format::kSteps == 16 ? static_cast<int>(k / 16 % 2) : 0;
    add_group<Dot>(tile, a + k / kRoundedSteps, 0, part, PackedGroup<Format, Dot>{format, block, g});
  });
  finish_block_tile(tile, p, 0);
}

template <class Format, class Dot>
void unpack_chain(const PanelProduct& p) {
  const auto format = format_of<Format>(p.blocks);
  auto* to = reinterpret_cast<UnpackedWords<Format::kSteps>*>(p.scratch);
  for_each_group(format, p.b, p.depth, [&](const std::byte* block, int g, int64_t) EBB_LAMBDA {
    const PackedGroup<Format, Dot> group{format, block, g};
    EBB_UNROLLED for (int v = 0; v < kBlockVectors; ++v) {
      EBB_UNROLLED for (int i = 0; i < Format::kSteps / 4; ++i)
          hn::StoreU(group.codes(v, i), DU(), to->codes[i] + v * kLanes);
      hn::StoreU(group.scale(v), D(), to->scales + v * kLanes);
      if (group.shift() != Shift::kNone) hn::StoreU(group.shift_of(v), D(), to->shifts + v * kLanes);
    }
    ++to;
  });
}

/// Each row of A is padded with zeros to whole blocks of weights.
int64_t rounded_row_length(const PanelProduct& p) {
  return ceil_div(round_up(p.depth, p.blocks.length()), kRoundedSteps);
}

/// The largest groups take this many cache lines.
using GroupPrefetcher = Prefetcher<ceil_div(40 * kBlockColumns, 2 * kLineBytes)>;

/// What the tiles of one call share.
struct UnpackedChain {
  int64_t groups, a_stride;
  Shift shift;
  GroupPrefetcher prefetcher;
};

template <class Dot, int kSteps, int kRows>
void multiply_byte_tile(const PanelProduct& p, int64_t row, UnpackedChain& shared) {
  UnpackedChain chain = shared;
  const auto* const a = reinterpret_cast<const RoundedSteps*>(p.packed_rows) + row * chain.a_stride;
  UnpackedGroup<kSteps> group{reinterpret_cast<const UnpackedWords<kSteps>*>(p.scratch), chain.shift};
  Tile<kRows, kBlockVectors> tile;
  tile.start(p, row);
  constexpr uint64_t kParts = kRoundedSteps / kSteps;
  for (uint64_t g = 0; g < static_cast<uint64_t>(chain.groups); ++g, ++group.words) {
    chain.prefetcher.advance();
    add_group<Dot>(tile, a + g / kParts, chain.a_stride, static_cast<int>(g % kParts), group);
  }
  shared.prefetcher = chain.prefetcher;
  finish_block_tile(tile, p, row);
}

template <class Dot, int kSteps>
void multiply_unpacked(const PanelProduct& p, Shift shift) {
  static constexpr auto kByHeight = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&multiply_byte_tile<Dot, kSteps, kIndex + 1>...};
  }(std::make_integer_sequence<int, kByteTileRows>());
  const int64_t tiles = ceil_div(p.rows, kByteTileRows), groups = ceil_div(p.depth, kSteps);
  UnpackedChain chain{groups, rounded_row_length(p), shift, {p, tiles * groups}};
  // Eight rows are 4 + 4, not 6 + 2.
  const int64_t height = p.rows / tiles, tall_tiles = p.rows % tiles;
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t rows = height + (tile < tall_tiles);
    kByHeight[rows - 1](p, row, chain);
    row += rows;
  }
}

/// All that depends on both the format and the dot.
struct FormatRoutines {
  int steps;
  Shift shift;
  bool has_signed_codes;
  int32_t first_factor;  ///< Of the sum of A's bytes, in `RoundedSteps::firsts`.
  void (*multiply_row)(const PanelProduct& p);
  void (*unpack)(const PanelProduct& p);
  void (*multiply_unpacked)(const PanelProduct& p, Shift shift);
};

template <class Dot, class Format>
HWY_INLINE FormatRoutines routines_for(const Format& format) {
  return {Format::kSteps,
          format.shift(),
          Dot::kBias != 0,
          Dot::kBias - format.fixed_zero(),
          multiply_packed_row<Format, Dot>,
          unpack_chain<Format, Dot>,
          multiply_unpacked<Dot, Format::kSteps>};
}

/// Scales x so that its largest magnitude is 127. A NaN or an infinity makes the scale one too.
HWY_INLINE void round_steps(const float* x, const FormatRoutines& routines, RoundedSteps& to) {
  constexpr int kVectors = kRoundedSteps / kLanes;
  // As integers, magnitudes have the same order, and NaN is the largest.
  VI largest = hn::Zero(DI());
  for (int v = 0; v < kVectors; ++v)
    largest = hn::Max(largest, hn::BitCast(DI(), hn::Abs(hn::LoadU(D(), x + v * kLanes))));
  const float magnitude = hn::GetLane(hn::BitCast(D(), hn::MaxOfLanes(DI(), largest)));
  to.scale = magnitude * (1.0F / 127);
  const bool is_usual = to.scale >= std::numeric_limits<float>::min() && to.scale < math::kInfinity;
  const V factor = splat(is_usual ? 127 / magnitude : 0);

  // The sums of both halves are small enough to share one int32.
  VI sums = hn::Zero(DI());
  for (int v = 0; v < kVectors; ++v) {
    const VI rounded = is_usual ? hn::NearestInt(hn::LoadU(D(), x + v * kLanes) * factor) : hn::Zero(DI());
    const hn::Rebind<int8_t, DI> bytes;
    hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, to.bytes + v * kLanes);
    sums = sums + (v < kVectors / 2 ? rounded : hn::ShiftLeft<16>(rounded));
  }
  const int32_t both = hn::GetLane(hn::SumOfLanes(DI(), sums));
  const int32_t low = static_cast<int16_t>(both), high = (both - low) >> 16;
  const int32_t by_group[2] = {routines.steps == 16 ? low : low + high, high};
  for (int part = 0; part < 2; ++part) {
    to.firsts[part] = routines.first_factor * by_group[part];
    to.sums[part] = static_cast<float>(by_group[part]) * (routines.shift == Shift::kOffset ? to.scale : 1);
  }
}

void round_rows(const PanelProduct& p, const FormatRoutines& routines) {
  auto* to = reinterpret_cast<RoundedSteps*>(p.packed_rows);
  const int64_t length = rounded_row_length(p),
                adjacent = p.a.column_stride == 1 ? p.depth / kRoundedSteps : 0;
  for (int64_t row = 0; row < p.rows; ++row, to += length) {
    const float* const x = p.a.from(row, 0).data;
    for (int64_t i = 0; i < adjacent; ++i) round_steps(x + i * kRoundedSteps, routines, to[i]);
    for (int64_t i = adjacent; i < length; ++i) {
      float copy[kRoundedSteps] = {};
      for (int64_t k = i * kRoundedSteps; k < std::min(p.depth, (i + 1) * kRoundedSteps); ++k)
        copy[k % kRoundedSteps] = x[k * p.a.column_stride];
      round_steps(copy, routines, to[i]);
    }
  }
}

template <template <int> class Dot>
struct ByteBlocks {
  static FormatRoutines routines(const PanelProduct& p) {
    return visit_format(p.blocks, []<class Format>(const Format& format)
                                      EBB_LAMBDA { return routines_for<Dot<Format::kBits>>(format); });
  }

  static void pack_rows(PanelProduct& p) { round_rows(p, routines(p)); }
  static void multiply_row(const PanelProduct& p) { routines(p).multiply_row(p); }
  static void multiply(const PanelProduct& p) {
    const FormatRoutines own = routines(p);
    own.unpack(p);
    own.multiply_unpacked(p, own.shift);
  }

  static int64_t block_bytes(int64_t rows, int64_t /*segments*/, int64_t depth) {
    return rows * (depth / kRoundedSteps) * int64_t{sizeof(RoundedSteps)};
  }
  static int64_t scratch_bytes(int64_t /*rows*/, int64_t depth) {
    return depth / 16 * int64_t{sizeof(UnpackedWords<16>)};
  }

  static constexpr MicroKernel describe(const char* name, double speedup) {
    return {.name = name,
            .speedup = speedup,
            .tile_rows = kByteTileRows,
            .panel_width = kBlockColumns,
            .column_unit = kBlockColumns,
            .longest_chain = 768,  // Unpacked, it still fits the L1 cache.
            .depth_unit = kRoundedSteps,
            .block_bytes = block_bytes,
            .pack_rows = pack_rows,
            .multiply = multiply,
            .multiply_few = multiply_row,
            .few_rows = 1,
            .scratch_bytes = scratch_bytes};
  }
};

}  // namespace

UnpackedGroups unpack_groups(const PanelProduct& p, bool has_dot) {
  const FormatRoutines own =
      has_dot ? ByteBlocks<InstructionDot>::routines(p) : ByteBlocks<WidenedDot>::routines(p);
  own.unpack(p);
  return {.count = ceil_div(p.depth, own.steps),
          .steps = own.steps,
          .width = kBlockColumns,
          .shift = own.shift,
          .has_signed_codes = own.has_signed_codes,
          .words = reinterpret_cast<const uint32_t*>(p.scratch),
          .a = reinterpret_cast<const RoundedSteps*>(p.packed_rows),
          .a_stride = rounded_row_length(p)};
}

const MicroKernel* dot_blocks_kernel() {
  static constexpr MicroKernel kKernel = ByteBlocks<InstructionDot>::describe("dot blocks", 3);
  return &kKernel;
}

const MicroKernel* widened_blocks_kernel() {
  static constexpr MicroKernel kKernel =
      ByteBlocks<WidenedDot>::describe("widened blocks", kLanes > 1 ? 2 : 0.5);
  return &kKernel;
}

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

UnpackedGroups unpack_groups(const PanelProduct& p, bool has_dot) {
  return EBB_DISPATCH(unpack_groups)(p, has_dot);
}

const MicroKernel* dot_blocks_kernel() { return EBB_DISPATCH(dot_blocks_kernel)(); }
const MicroKernel* widened_blocks_kernel() { return EBB_DISPATCH(widened_blocks_kernel)(); }

}  // namespace ebb::kernels
#endif
