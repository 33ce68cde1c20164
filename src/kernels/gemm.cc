#include "kernels/gemm.h"

#include <algorithm>
#include <cstdlib>

#include "core/arithmetic.h"
#include "core/cpu.h"
#include "core/parallel.h"
#include "kernels/paired.h"

namespace ebb::kernels {
namespace {

// A sum is cut into chains of at most this length, which also bounds its rounding error. The cut changes
// the result, so it must not depend on the caches.
constexpr int64_t kLongestChain = kMaxPairedDepth;
constexpr int64_t kLineFloats = 16;
constexpr double kMacsPerNanosecond = 40;

// The length of the fewest equal chains that make up a sum.
int64_t chain_length(int64_t depth) {
  return depth <= kLongestChain ? depth : ceil_div(depth, ceil_div(depth, kLongestChain));
}

int64_t width_of(Packing packing) {
  return packing == Packing::kPaired ? kPairedVectors * panel_lanes() : panel_width();
}

// Where the chain that starts at row k lies in its packed panel, in rows.
int64_t packed_row(int64_t k, int64_t chain, Packing packing) {
  return packing == Packing::kPaired && k > 0 ? k + ceil_div(k, chain) * kBalanceRows : k;
}

// A block of A stays in L2 while the panels of B stream past it.
struct Blocking {
  explicit Blocking(const Gemm& g) {
    width = width_of(g.packing);
    const bool is_packed = g.packing != Packing::kNone;
    uses_dots = !is_packed && prefers_dots(g.a, g.b, g.rows, g.columns, g.depth);
    uses_pairs = g.packing == Packing::kPaired && g.a.column_stride == 1 && g.rows >= kPairedGroup;
    depth = uses_dots ? g.depth : chain_length(g.depth);
    b_depth = packed_row(g.depth, depth, g.packing);
    const int64_t budget = std::clamp<int64_t>(cache_sizes().l2, 256 << 10, 2 << 20) / 2 / sizeof(float);
    row_unit = uses_pairs ? kPairedGroup : 1;
    const int64_t row_floats = uses_pairs ? kPairedStride : std::max<int64_t>(depth, 128);
    rows = round_up(std::min(g.rows, std::max(kTileRows, budget / row_floats)), row_unit);
    holds_all_depth = rows * g.depth <= budget;
    // With a long step, a tile would touch a new cache line for each element of a row.
    copies_a = uses_pairs || std::abs(g.a.column_stride) > kLineFloats;
    // An odd count of lines spreads the rows over the cache's sets.
    a_stride = uses_pairs ? kPairedStride : copies_a ? round_up(depth, kLineFloats) | kLineFloats : 0;
    b_size = is_packed || uses_dots ? 0 : round_up(depth * panel_stride(g.columns), kLineFloats);
  }

  int64_t scratch_floats() const { return b_size + rows * a_stride; }

  int64_t width;
  int64_t rows;
  int64_t row_unit;  ///< Blocks start at multiples of it.
  int64_t depth;
  int64_t b_depth;  ///< The rows of a packed panel.
  bool uses_dots;
  bool uses_pairs;
  bool holds_all_depth;
  bool copies_a;
  int64_t a_stride;
  int64_t b_size;
};

// One thread's share of one product.
struct Task {
  const Gemm& g;
  const Blocking& blocking;
  int64_t first_column;
  int64_t last_column;
  float* scratch;

  void run() const {
    const int64_t width = blocking.width;
    if (blocking.depth == g.depth || (blocking.holds_all_depth && !blocking.copies_a)) {
      // Packed weights are read in the order in which they lie.
      const Matrix first_a = block_of_a(0);
      for (int64_t j = first_column; j < last_column; j += width) {
        int64_t k = 0;
        do {
          const int64_t next = k + blocking.depth;
          step(first_a.from(0, k), k, j, next < g.depth ? next : 0, next < g.depth ? j : j + width);
          k = next;
        } while (k < g.depth);
      }
      return;
    }
    for (int64_t k = 0; k < g.depth; k += blocking.depth) {
      const Matrix a = block_of_a(k);
      for (int64_t j = first_column; j < last_column; j += width) {
        const bool wraps = j + width >= last_column;
        step(a, k, j, wraps ? k + blocking.depth : k, wraps ? first_column : j + width);
      }
    }
  }

  int64_t depth_at(int64_t k) const { return std::min(blocking.depth, g.depth - k); }

  int64_t stride_at(int64_t j) const { return std::min(blocking.width, packed_size(1, g.columns - j)); }

  Matrix block_of_a(int64_t k) const {
    if (blocking.uses_pairs) prepare_paired_rows(g.a.from(0, k), g.rows, depth_at(k), scratch);
    if (blocking.uses_pairs || !blocking.copies_a) return g.a.from(0, k);
    float* copy = scratch + blocking.b_size;
    pack_rows(g.a.from(0, k), g.rows, depth_at(k), copy, blocking.a_stride);
    return {copy, blocking.a_stride};
  }

  const float* packed_at(int64_t k, int64_t j) const {
    return g.b.data + j * blocking.b_depth + packed_row(k, blocking.depth, g.packing) * stride_at(j);
  }

  // Packing pays once a panel is read often, unless its rows already lie close together.
  bool reads_in_place(Matrix b, int64_t columns) const {
    if (b.column_stride != 1 || columns != panel_stride(columns)) return false;
    const bool aligned = reinterpret_cast<uintptr_t>(b.data) % 64 == 0 && b.row_stride % kLineFloats == 0;
    return g.rows <= 3 * kTileRows || (aligned && std::abs(b.row_stride) <= 2 * panel_width());
  }

  // Multiplies by the part of B at (k, j), while fetching the one at (next_k, next_j).
  void step(Matrix a, int64_t k, int64_t j, int64_t next_k, int64_t next_j) const {
    PanelProduct p{.rows = g.rows,
                   .columns = std::min(blocking.width, g.columns - j),
                   .depth = depth_at(k),
                   .a = a,
                   .b_stride = stride_at(j),
                   .c = g.c + j,
                   .c_stride = g.c_stride,
                   .accumulate = g.accumulate || k > 0,
                   .epilogue = epilogue_at(k).from(0, j)};
    if (g.packing != Packing::kNone) {
      p.b = packed_at(k, j);
      if (next_k < g.depth && next_j < g.columns) {
        p.upcoming = packed_at(next_k, next_j);
        p.upcoming_size = packed_row(depth_at(next_k), blocking.depth, g.packing) * stride_at(next_j);
      }
      if (g.packing == Packing::kPanels) return multiply_panel(p);
      return multiply_paired(p, blocking.uses_pairs ? scratch : nullptr);
    }
    const Matrix b = g.b.from(k, j);
    if (blocking.uses_dots) {
      p.b = b.data;
      p.b_stride = b.column_stride;
      return multiply_dots(p);
    }
    if (reads_in_place(b, p.columns)) {
      p.b = b.data;
      p.b_stride = b.row_stride;
    } else {
      pack_rows(b, p.depth, p.columns, scratch, p.b_stride);
      p.b = scratch;
    }
    multiply_panel(p);
  }

  // An addend goes in with the first chain, before C overwrites it. The rest waits for the last.
  Epilogue epilogue_at(int64_t k) const {
    const bool is_last = k + blocking.depth >= g.depth;
    Epilogue part = g.epilogue;
    if (part.join == Join::kAddBefore ? k > 0 : !is_last) part.other = nullptr;
    if (!is_last) {
      part.bias = nullptr;
      part.activation = {};
    }
    return part;
  }
};

}  // namespace

int64_t packed_depth(int64_t depth, Packing packing) {
  return packed_row(depth, chain_length(depth), packing);
}

void pack_matrix(Matrix b, int64_t depth, int64_t columns, Packing packing, float* packed) {
  const int64_t width = width_of(packing);
  const int64_t chain = chain_length(depth);
  const int64_t grain = grain_for(static_cast<double>(depth * width) / 2);
  parallel_for(ceil_div(columns, width), grain, [&](int64_t begin, int64_t end) {
    for (int64_t k = 0; k < depth; k += chain) {
      const int64_t rows = std::min(chain, depth - k);
      for (int64_t j = begin * width; j < end * width; j += width) {
        const int64_t stride = std::min(width, packed_size(1, columns - j));
        float* panel = packed + j * packed_depth(depth, packing) + packed_row(k, chain, packing) * stride;
        pack_rows(b.from(k, j), rows, std::min(width, columns - j), panel, stride);
        if (packing == Packing::kPaired) balance_panel(panel, rows, stride);
      }
    }
  });
}

int64_t gemm_scratch_bytes(const Gemm& product) {
  return thread_count() * Blocking(product).scratch_floats() * static_cast<int64_t>(sizeof(float));
}

void gemm(const Gemm& product, std::byte* scratch) {
  gemm_batch(product, 1, [](int64_t) { return GemmOffsets(); }, scratch);
}

void gemm_batch(const Gemm& first, int64_t count, FunctionRef<GemmOffsets(int64_t)> offsets,
                std::byte* scratch) {
  if (count == 0 || first.rows == 0 || first.columns == 0) return;
  const Blocking blocking(first);
  const int64_t width = blocking.width;
  const int64_t panels = ceil_div(first.columns, width);
  // Loading B takes about as long as four rows do.
  const double nanoseconds = static_cast<double>(count) * static_cast<double>(first.rows + 4) *
                             static_cast<double>(panels * width) * static_cast<double>(first.depth + 4) /
                             kMacsPerNanosecond;
  const int64_t threads = grain_for(nanoseconds / 2) > 1 ? 1 : thread_count();

  // Threads share rows if that leaves each enough to pay for reading, or packing, all of B.
  int64_t row_blocks = ceil_div(first.rows, blocking.rows);
  const int64_t enough_rows = panels < threads ? 1 : first.packing != Packing::kNone ? 48 : 128;
  if (count < threads && first.rows >= threads * enough_rows) row_blocks = round_up(row_blocks, threads);
  const int64_t block_rows = round_up(ceil_div(first.rows, row_blocks), blocking.row_unit);
  row_blocks = ceil_div(first.rows, block_rows);

  // Small tasks let a thread that is ahead help, but each has to bring its block of A into the cache anew.
  const int64_t blocks = count * row_blocks;
  const bool a_is_cheap = blocking.holds_all_depth && !blocking.copies_a;
  const int64_t wanted = threads == 1 ? 1 : threads * (a_is_cheap ? 16 : blocking.copies_a ? 1 : 4);
  const int64_t groups = std::min(panels, ceil_div(wanted, blocks));

  const int64_t tasks = blocks * groups;
  const int64_t grain = threads == 1 ? tasks : grain_for(nanoseconds / static_cast<double>(tasks));
  parallel_for(tasks, grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t task = begin; task < end;) {
      const int64_t block = task / groups;
      const int64_t first_group = task - block * groups;
      const int64_t last_group = std::min(groups, first_group + end - task);
      const int64_t row = block % row_blocks * block_rows;
      const GemmOffsets offset = offsets(block / row_blocks);

      Gemm part = first;
      part.rows = std::min(block_rows, first.rows - row);
      part.a.data += offset.a + row * first.a.row_stride;
      part.b.data += offset.b;
      part.c += offset.c + row * first.c_stride;
      part.epilogue = first.epilogue.from(row, 0);
      if (part.epilogue.other) part.epilogue.other += offset.c;
      Task{part, blocking, first_group * panels / groups * width, last_group * panels / groups * width,
           reinterpret_cast<float*>(scratch) + worker * blocking.scratch_floats()}
          .run();
      task += last_group - first_group;
    }
  });
}

}  // namespace ebb::kernels
