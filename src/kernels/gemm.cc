#include "kernels/gemm.h"

#include <algorithm>
#include <cstdlib>

#include "core/arithmetic.h"
#include "core/cpu.h"
#include "core/parallel.h"

namespace ebb::kernels {
namespace {

// A sum is cut into chains of at most this length, which also bounds its rounding error. The cut changes
// the result, so it must not depend on the caches.
constexpr int64_t kLongestChain = 512;
constexpr int64_t kLineFloats = 16;
constexpr double kMacsPerNanosecond = 40;

// The size of the fewest equal parts of `total` that are no larger than `limit`.
int64_t even_part(int64_t total, int64_t limit) { return ceil_div(total, ceil_div(total, limit)); }

// A block of A stays in L2 while the panels of B stream past it.
struct Blocking {
  explicit Blocking(const Gemm& g) {
    uses_dots = !g.b_is_packed && prefers_dots(g.a, g.b, g.rows, g.columns, g.depth);
    depth = g.depth <= kLongestChain || uses_dots ? g.depth : even_part(g.depth, kLongestChain);
    const int64_t budget = std::clamp<int64_t>(cache_sizes().l2, 256 << 10, 2 << 20) / 2 / sizeof(float);
    rows = std::min(g.rows, std::max(kTileRows, budget / std::max<int64_t>(depth, 128)));
    holds_all_depth = rows * g.depth <= budget;
    // Otherwise a tile would touch a new cache line at every step.
    copies_a = std::abs(g.a.column_stride) > kLineFloats;
    // An odd count of lines spreads the rows over the cache's sets.
    a_stride = copies_a ? round_up(depth, kLineFloats) | kLineFloats : 0;
    b_size = g.b_is_packed || uses_dots ? 0 : round_up(depth * panel_stride(g.columns), kLineFloats);
  }

  int64_t scratch_floats() const { return b_size + rows * a_stride; }

  int64_t rows;
  int64_t depth;
  bool uses_dots;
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
    const int64_t width = panel_width();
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

  Matrix block_of_a(int64_t k) const {
    if (!blocking.copies_a) return g.a.from(0, k);
    float* copy = scratch + blocking.b_size;
    pack_rows(g.a.from(0, k), g.rows, depth_at(k), copy, blocking.a_stride);
    return {copy, blocking.a_stride};
  }

  const float* packed_at(int64_t k, int64_t j) const {
    return g.b.data + j * g.depth + k * panel_stride(g.columns - j);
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
                   .columns = std::min(panel_width(), g.columns - j),
                   .depth = depth_at(k),
                   .a = a,
                   .b_stride = panel_stride(g.columns - j),
                   .c = g.c + j,
                   .c_stride = g.c_stride,
                   .accumulate = g.accumulate || k > 0,
                   .epilogue = epilogue_at(k).from(0, j)};
    if (g.b_is_packed) {
      p.b = packed_at(k, j);
      if (next_k < g.depth && next_j < g.columns) {
        p.upcoming = packed_at(next_k, next_j);
        p.upcoming_size = depth_at(next_k) * panel_stride(g.columns - next_j);
      }
      return multiply_panel(p);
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
  const int64_t width = panel_width();
  const int64_t panels = ceil_div(first.columns, width);
  // Loading B takes about as long as four rows do.
  const double nanoseconds = static_cast<double>(count) * static_cast<double>(first.rows + 4) *
                             static_cast<double>(panels * width) * static_cast<double>(first.depth + 4) /
                             kMacsPerNanosecond;
  const int64_t threads = grain_for(nanoseconds / 2) > 1 ? 1 : thread_count();

  // Threads share rows if that leaves each enough to pay for reading, or packing, all of B.
  int64_t row_blocks = ceil_div(first.rows, blocking.rows);
  const int64_t enough_rows = panels < threads ? 1 : first.b_is_packed ? 48 : 128;
  if (count < threads && first.rows >= threads * enough_rows) row_blocks = round_up(row_blocks, threads);
  const int64_t block_rows = ceil_div(first.rows, row_blocks);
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
