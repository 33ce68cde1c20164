// Convolution as the product of the window matrix and the packed filter.

#include "core/threads/parallel.h"
#include "cpu/convolution/convolution_methods.h"
#include "cpu/convolution/window_matrix.h"
#include "cpu/products/driver.h"
#include "ebb/containers.h"

namespace ebb::kernels {
namespace {

static_assert(WindowMatrix::kMaxChunk <= kMaxThinDepth);

/// With few channels, following a pointer for each tap would rival the arithmetic.
bool joins_taps(const Sweep& sweep) {
  return sweep.method != ConvolutionMethod::kBFloat16 &&
         (sweep.inputs < costs::kFewInputChannels || sweep.outputs <= costs::kFewOutputChannels);
}

Arithmetic arithmetic_for(const Sweep& sweep, int64_t segment_length) {
  if (sweep.method == ConvolutionMethod::kBFloat16) return Arithmetic::kBFloat16;
  // So few columns would leave most lanes of a tile idle, and segments this long fill them better.
  if (sweep.outputs <= std::min(costs::kFewOutputChannels, panel_lanes() / 2) &&
      segment_length >= std::max(panel_lanes(), costs::kThinStepsPerColumn * sweep.outputs))
    return Arithmetic::kThin;
  return sweep.filter_is_finite && may_skip_zeros(sweep.outputs, segment_length) ? Arithmetic::kSparse
                                                                                 : Arithmetic::kFloat32;
}

/// Feeds the driver with windows. Each chunk of the window matrix is a chain.
class DirectConvolution final : public ProductDriver {
 public:
  explicit DirectConvolution(const Sweep& sweep)
      : DirectConvolution(sweep, WindowMatrix(sweep, joins_taps(sweep))) {}

 private:
  DirectConvolution(const Sweep& sweep, const WindowMatrix& matrix)
      : ProductDriver(problem_of(sweep, matrix)),
        sweep_(sweep),
        matrix_(matrix),
        stage_stride_(std::min(packed_size(1, sweep.outputs), costs::kWidestStrip) + panel_lanes()),
        table_(layout_.add<const float*>(block_rows_ * problem_.segments)),
        copies_(layout_.add<float>(block_rows_ * matrix.copies_per_row())),
        stage_(layout_.add<float>(block_rows_ * stage_stride_)) {}

  /// A paired filter is packed like any matrix, and so has the chains of one.
  static Chains paired_chains(const Sweep& sweep) {
    return {micro_kernel(Arithmetic::kPaired), sweep.inputs};
  }

  static Problem problem_of(const Sweep& sweep, const WindowMatrix& matrix) {
    if (sweep.method == ConvolutionMethod::kPaired) {
      const Chains chains = paired_chains(sweep);
      return {.kernel = chains.kernel,
              .rows = sweep.geometry.outputs(),
              .columns = sweep.outputs,
              .chains = chains.count,
              .depth = chains.length,
              .column_bytes = chains.column_bytes};
    }
    const WindowMatrix::Chunk first = matrix.chunk(0);
    const int64_t filter_rows = sweep.geometry.taps() * rows_per_tap(sweep);
    return {.kernel = micro_kernel(arithmetic_for(sweep, first.within.size())),
            .groups = sweep.groups,
            .rows = sweep.geometry.outputs(),
            .columns = sweep.outputs,
            .chains = matrix.chunks(),
            .segments = first.segments.size(),
            .depth = first.within.size(),
            .column_bytes = filter_rows * int64_t{sizeof(float)},
            .most_rows = costs::kMostWindows,
            .ranges_per_thread = 32,  // Pointing at windows takes little time.
            .prefetches = filter_rows * sweep.outputs > costs::kCachedFilterFloats};
  }

  void load(const Block& block, int64_t chain, PanelProduct& a) const override {
    if (sweep_.method == ConvolutionMethod::kPaired) {
      const Interval steps = paired_chains(sweep_).steps(chain);
      a.depth = steps.size();
      a.a = Matrix{sweep_.x, sweep_.inputs}.from(block.rows.begin, steps.begin);
      return;
    }
    const WindowMatrix::Chunk chunk = matrix_.chunk(chain);
    a.depth = chunk.within.size();
    if (matrix_.columns() == 0) return;
    if (sweep_.geometry.is_pointwise()) {
      const Matrix pixels{sweep_.x, sweep_.in_channels()};
      a.a = pixels.from(block.rows.begin, block.group * sweep_.inputs + chunk.first_column);
      return;
    }
    const float** const table = block.buffer<const float*>(table_);
    matrix_.point(sweep_.x, block.group, block.rows, chunk, table, block.buffer<float>(copies_));
    a.a_rows = table;
    a.segments = chunk.segments.size();
  }

  /// Roughly what the block after these rows touches first, if the images are too large for the cache. A tile
  /// reads several rows a little at a time, which the CPU's own prefetcher follows poorly.
  SmallVector<std::span<const float>, 4> memory_after(Interval rows) const {
    const Sweep& s = sweep_;
    const Geometry& g = s.geometry;
    SmallVector<std::span<const float>, 4> regions;
    const int64_t inputs = g.batch * g.input_area();
    if (problem_.prefetches || s.groups > 1 || rows.end == g.outputs() ||
        inputs * s.inputs + g.outputs() * s.outputs < costs::kOwnCacheBytes)
      return regions;
    const auto add = [&](const float* image, int64_t stride, int64_t first, int64_t count, int64_t total) {
      const Interval some = Interval{first, first + count}.meet({0, total - 1});
      if (image && some.size() > 0)
        regions.push_back({image + some.begin * stride, image + some.end * stride});
    };
    const Pixel line = g.line_start(rows.end / g.width.output);
    const int64_t plane = g.depth.source(line.d, g.depth.taps - 1),
                  last = g.height.source(line.h, g.height.taps - 1);
    for (int64_t h = last; h > last - std::min({g.height.stride, g.height.taps, int64_t{2}}); --h) {
      add(s.x, s.inputs, g.input_line(line.image, plane, h) + rows.end % g.width.output * g.width.stride,
          rows.size() * g.width.stride, inputs);
    }
    if (!s.interleaved) add(s.y.data, s.y.steps.w, rows.end, rows.size(), g.outputs());
    if (s.epilogue.other != s.y.data)
      add(s.epilogue.other, s.epilogue.other_stride, rows.end, rows.size(), g.outputs());
    return regions;
  }

  void compute(Block& block, Interval columns) const override {
    const Sweep& s = sweep_;
    const Interval rows = block.rows;
    // Results wait in a buffer if their pixels are unevenly spaced, or if they would overwrite `other` before
    // it has been read.
    const bool stores_early = problem_.chains > 1 || s.epilogue.join != Join::kAddBefore;
    const bool is_staged = s.interleaved || (stores_early && s.epilogue.other == s.y.data);
    float* const stage = block.buffer<float>(stage_);
    const SmallVector<std::span<const float>, 4> upcoming = memory_after(rows);
    for (int64_t j = columns.begin; j < columns.end; j += costs::kWidestStrip) {
      const Interval strip{j, std::min(j + costs::kWidestStrip, columns.end)};
      const int64_t channel = block.group * s.outputs + j;
      multiply(block, strip,
               {.packed_b = s.filter,
                .c = is_staged ? stage : s.y.data + rows.begin * s.y.steps.w + channel,
                .c_stride = is_staged ? stage_stride_ : s.y.steps.w,
                .epilogue = s.epilogue.from(rows.begin, channel),
                .upcoming = upcoming});
      if (!is_staged) continue;
      s.geometry.for_each_run(rows, [&](const Pixel& at, int64_t number, int64_t count) {
        const float* const from = stage + (number - rows.begin) * stage_stride_;
        float* const to = s.y.at(at) + channel;
        for (int64_t i = 0; i < count; ++i)
          std::copy_n(from + i * stage_stride_, strip.size(), to + i * s.y.steps.w);
      });
    }
  }

  const Sweep& sweep_;
  WindowMatrix matrix_;
  int64_t stage_stride_;
  int64_t table_, copies_, stage_;
};

}  // namespace

bool may_skip_zeros(int64_t outputs, int64_t segment_length) {
  const MicroKernel& kernel = micro_kernel(Arithmetic::kSparse);
  return kernel.suits_few && outputs >= kernel.few_panels * kernel.panel_width &&
         segment_length >= costs::kLeastSparseSegment;
}

int64_t rows_per_tap(const Convolution& convolution) {
  const bool rounds = convolution.method == ConvolutionMethod::kBFloat16;
  return rounds ? ceil_div(convolution.inputs, 2) : convolution.inputs;
}

int64_t direct_scratch(Sweep sweep) {
  sweep.filter_is_finite = true;  // Skipping zeros takes the more scratch.
  return DirectConvolution(sweep).scratch_bytes();
}

int64_t direct_scratch_bound(const Convolution& convolution) {
  const ThreadLimit alone(1);
  Sweep full_block{convolution};
  full_block.geometry.batch = full_block.geometry.depth.output = full_block.geometry.height.output = 1;
  // Blocks are whole tiles, and only the height of AMX's does not divide kMostWindows.
  const bool rounds = convolution.method == ConvolutionMethod::kBFloat16;
  full_block.geometry.width.output =
      round_up(costs::kMostWindows, rounds ? micro_kernel(Arithmetic::kBFloat16).tile_rows : 1);
  return direct_scratch(full_block);
}

void convolve_direct(const Sweep& sweep, std::byte* scratch) { DirectConvolution(sweep).run(scratch); }

}  // namespace ebb::kernels
