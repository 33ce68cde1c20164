// Packs filters, cuts transposed convolutions into ordinary ones, and chooses the method's kernel.

#include "cpu/convolution/convolution.h"

#include <atomic>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/threads/parallel.h"
#include "cpu/convolution/convolution_methods.h"
#include "cpu/convolution/window_matrix.h"
#include "cpu/products/gemm.h"

namespace ebb::kernels {
namespace {

/// Along one axis of a transposed convolution, outputs `stride` apart are reached by the same taps, which
/// are `period` apart. Those taps, in reverse, are the filter of an ordinary convolution: a phase.
struct Phase {
  WindowAxis axis;
  int64_t earlier_taps = 0;  ///< In the phases that are packed before this one.
};

int64_t period_of(const WindowAxis& axis) { return axis.stride / std::gcd(axis.stride, axis.dilation); }

/// The taps of the phase that starts with `first_tap`.
Phase phase_from_tap(const WindowAxis& axis, int64_t first_tap) {
  const int64_t period = period_of(axis);
  return {{.taps = ceil_div(axis.taps - first_tap, period)},
          first_tap * (axis.taps / period) + std::min(first_tap, axis.taps % period)};
}

/// The phase that starts with `first_output`. It has no taps if no input reaches those outputs.
Phase phase_from_output(const WindowAxis& axis, int64_t first_output) {
  const int64_t period = period_of(axis);
  Phase phase{{.taps = 0}};
  for (int64_t tap = 0; tap < std::min(axis.taps, period); ++tap) {
    if ((first_output + axis.pad - tap * axis.dilation) % axis.stride != 0) continue;
    phase = phase_from_tap(axis, tap);
    const int64_t last_tap = tap + (phase.axis.taps - 1) * period;
    phase.axis.pad = (last_tap * axis.dilation - first_output - axis.pad) / axis.stride;
    phase.axis.dilation = axis.dilation * period / axis.stride;
    break;
  }
  phase.axis.input = axis.input;
  phase.axis.output = ceil_div(axis.output - first_output, axis.stride);
  return phase;
}

/// The taps that are packed before the product of three phases.
int64_t earlier_taps(const Geometry& whole, const Phase& d, const Phase& h, const Phase& w) {
  return d.earlier_taps * whole.height.taps * whole.width.taps +
         d.axis.taps * (h.earlier_taps * whole.width.taps + h.axis.taps * w.earlier_taps);
}

/// Where a tap is packed: after `earlier` taps of other sweeps, and at `index` among the `count` of its own.
struct TapPlace {
  int64_t earlier, count, index;
};

TapPlace place_of(const Convolution& convolution, int64_t tap) {
  const Geometry& g = convolution.geometry;
  if (!convolution.transposed) return {0, g.taps(), tap};
  TapPlace place{0, 1, 0};
  const auto locate = [&](const WindowAxis& axis, int64_t t) {
    const int64_t period = period_of(axis);
    const Phase phase = phase_from_tap(axis, t % period);
    place.count *= phase.axis.taps;
    place.index = (place.index + 1) * phase.axis.taps - 1 - t / period;
    return phase;
  };
  const Phase d = locate(g.depth, tap / g.width.taps / g.height.taps);
  const Phase h = locate(g.height, tap / g.width.taps % g.height.taps);
  const Phase w = locate(g.width, tap % g.width.taps);
  place.earlier = earlier_taps(g, d, h, w);
  return place;
}

int64_t floats_per_tap(const Convolution& c) {
  return c.method == ConvolutionMethod::kDepthwise ? c.out_channels() * c.inputs
                                                   : c.groups * packed_size(rows_per_tap(c), c.outputs);
}

/// After the packed values comes a flag, which is one if all of them are finite, and then any WinogradSurvey.
int64_t flag_offset(const Convolution& c) {
  if (c.method == ConvolutionMethod::kPaired)
    return packed_size(packed_depth(c.inputs, Packing::kPaired), c.outputs);
  const int64_t tile = winograd_tile(c.method);
  int64_t matrices = tile ? winograd_matrices(tile) : c.geometry.taps();
  if (c.method == ConvolutionMethod::kWinogradLine)
    matrices += LineCut::kPoints * LineCut(c.geometry).segments();
  return matrices * floats_per_tap(c);
}

void for_each_sweep(const Sweep& whole, const auto& body) {
  if (!whole.transposed) return body(whole);
  const Geometry& g = whole.geometry;
  const Pixel& steps = whole.y.steps;
  Sweep sweep = whole;
  sweep.transposed = false;
  sweep.interleaved = g.depth.stride > 1 || g.height.stride > 1 || g.width.stride > 1;
  const auto phases = [](const WindowAxis& axis) { return std::min(axis.stride, axis.output); };
  sweep.y.steps = {steps.image, steps.d * phases(g.depth), steps.h * phases(g.height),
                   steps.w * phases(g.width)};
  for (Pixel at{}; at.d < phases(g.depth); ++at.d) {
    for (at.h = 0; at.h < phases(g.height); ++at.h) {
      for (at.w = 0; at.w < phases(g.width); ++at.w) {
        const Phase d = phase_from_output(g.depth, at.d);
        const Phase h = phase_from_output(g.height, at.h);
        const Phase w = phase_from_output(g.width, at.w);
        sweep.geometry = {g.batch, d.axis, h.axis, w.axis};
        if (whole.filter) sweep.filter = whole.filter + earlier_taps(g, d, h, w) * floats_per_tap(whole);
        if (whole.y.data) sweep.y.data = whole.y.at(at);
        body(sweep);
      }
    }
  }
}

/// The rows that are transposed at a time: whole vectors, and whole 3 x 3 filters.
constexpr int64_t kPackRows = 144;

/// A piece of one group's weight, seen as a matrix with a row for each (input channel, tap).
struct Piece {
  int64_t group;
  Interval rows;
  Interval columns;
};

/// Copies a piece into one panel.
void read_piece(const Convolution& c, const float* weight, const Piece& piece, float* panel) {
  const int64_t taps = c.geometry.taps();
  const int64_t columns = piece.columns.size();
  weight += piece.group * c.inputs * c.outputs * taps;
  if (!c.transposed || c.inputs == 1) {
    const Matrix matrix{weight, 1, c.inputs * taps};
    return pack_panels(matrix.from(piece.rows.begin, piece.columns.begin), piece.rows.size(), columns, panel);
  }
  const int64_t stride = panel_stride(columns);
  if (taps == 1) {
    const Matrix matrix{weight, c.outputs};
    return pack_rows(matrix.from(piece.rows.begin, piece.columns.begin), piece.rows.size(), columns, panel,
                     stride);
  }
  for (int64_t row = piece.rows.begin; row < piece.rows.end;) {
    const Matrix channel{weight + row / taps * c.outputs * taps, 1, taps};
    const int64_t count = std::min(piece.rows.end - row, taps - row % taps);
    pack_rows(channel.from(row % taps, piece.columns.begin), count, columns, panel, stride);
    panel += count * stride;
    row += count;
  }
}

/// Moves the rows of a panel from `read_piece` to their places in the filter.
void write_piece(const Convolution& c, const float* panel, const Piece& piece, float* filter) {
  const int64_t taps = c.geometry.taps();
  const int64_t width = panel_stride(piece.columns.size());
  if (const int64_t tile = winograd_tile(c.method)) {
    filter += piece.columns.begin * winograd_matrices(tile) * c.inputs;
    for (int64_t row = piece.rows.begin; row < piece.rows.end; row += taps, panel += taps * width) {
      transform_winograd_filter(tile, panel, width, filter + row / taps * width, c.inputs * width);
    }
    return;
  }
  const bool depthwise = c.method == ConvolutionMethod::kDepthwise;
  const int64_t tap_size = depthwise ? c.inputs * c.outputs : packed_size(c.inputs, c.outputs);
  const int64_t row_stride = depthwise ? c.outputs : width;
  const auto bytes = static_cast<size_t>(depthwise ? piece.columns.size() : width) * sizeof(float);
  // Rows `taps` apart share their tap.
  for (int64_t first = 0; first < std::min(taps, piece.rows.size()); ++first) {
    const int64_t channel = (piece.rows.begin + first) / taps;
    const TapPlace place = place_of(c, (piece.rows.begin + first) % taps);
    float* to = filter + (place.earlier * c.groups + place.count * piece.group) * tap_size +
                piece.columns.begin * (depthwise ? 1 : place.count * c.inputs) +
                (place.index * c.inputs + channel) * row_stride;
    if (taps == 1 && !depthwise) {
      std::copy_n(panel, piece.rows.size() * width, to);
      return;
    }
    for (int64_t row = first, i = 0; row < piece.rows.size(); row += taps, ++i) {
      std::memcpy(to + i * row_stride, panel + row * width, bytes);
    }
  }
}

Convolution in_float32(Convolution c) {
  c.method = ConvolutionMethod::kDirect;
  return c;
}

/// Rounds the direct method's filter to bfloat16, in the same chains in which windows will be rounded.
void round_filter(const Convolution& c, const float* direct, float* words) {
  const WindowMatrix one_tap({.inputs = c.inputs}, false);
  const int64_t taps = c.geometry.taps();
  const int64_t grain = grain_for(static_cast<double>(c.inputs * c.outputs) / 2);
  parallel_for_each(c.groups * taps, grain, [&](int64_t item) {
    const TapPlace place = place_of(c, item % taps);
    for (int64_t column = 0; column < c.outputs; column += panel_width()) {
      const int64_t width = panel_stride(c.outputs - column);
      // The offset of this tap in this panel, divided by the rows in a tap, which differ between the
      // formats.
      const int64_t start =
          (place.earlier * c.groups + place.count * (item / taps)) * packed_size(1, c.outputs) +
          column * place.count + place.index * width;
      for (int64_t index = 0; index < one_tap.chunks(); ++index) {
        const Interval part = one_tap.chunk(index).within;
        float* const to = words + start * rows_per_tap(c) + part.begin / 2 * width;
        micro_kernel(Arithmetic::kBFloat16)
            .pack_panel({{direct + start * c.inputs, width}}, part, {0, width}, width,
                        reinterpret_cast<std::byte*>(to));
      }
    }
  });
}

}  // namespace

bool tries_winograd(const Convolution& c) {
  return c.method == ConvolutionMethod::kWinogradLine ? LineCut(c.geometry).pays() : uses_winograd(c.method);
}

bool suits_depthwise(int64_t inputs, int64_t outputs) {
  return inputs == outputs && (inputs == 1 || (inputs > 0 && panel_lanes() % (2 * inputs) == 0));
}

int64_t filter_size(const Convolution& convolution) {
  return flag_offset(convolution) + 1 + (uses_winograd(convolution.method) ? convolution.inputs + 1 : 0);
}

int64_t filter_scratch(const Convolution& convolution) {
  if (uses_winograd(convolution.method))
    return convolution.inputs * convolution.geometry.taps() * int64_t{sizeof(float)};
  if (convolution.method != ConvolutionMethod::kBFloat16) return 0;
  return filter_size(in_float32(convolution)) * int64_t{sizeof(float)};
}

void pack_filter(const Convolution& convolution, const float* weight, float* filter, std::byte* scratch) {
  if (convolution.method == ConvolutionMethod::kBFloat16) {
    auto* const direct = reinterpret_cast<float*>(scratch);
    pack_filter(in_float32(convolution), weight, direct);
    round_filter(convolution, direct, filter);
    filter[flag_offset(convolution)] = 0;  // Rounding may overflow.
    return;
  }
  if (convolution.method == ConvolutionMethod::kPaired) {
    pack_matrix({weight, 1, convolution.inputs}, convolution.inputs, convolution.outputs, Packing::kPaired,
                filter);
    filter[flag_offset(convolution)] = 0;  // It skips no zeros.
    return;
  }
  Convolution c = convolution;
  if (uses_winograd(c.method)) {
    float* const survey = filter + flag_offset(c) + 1;
    survey_winograd_weight(c, weight, survey, reinterpret_cast<float*>(scratch));
    if (WinogradSurvey{survey}.largest_input() == 0) c.method = ConvolutionMethod::kDirect;
  }
  // A depthwise weight is laid out like that of a single group.
  if (c.method == ConvolutionMethod::kDepthwise) c.outputs *= std::exchange(c.groups, 1);
  const int64_t width = panel_width();
  const int64_t rows = c.inputs * c.geometry.taps();
  const int64_t blocks = ceil_div(rows, kPackRows);
  const int64_t panels = ceil_div(c.outputs, width);
  const int64_t grain = grain_for(static_cast<double>(std::min(rows, kPackRows) * width) / 4);
  std::atomic<bool> is_finite = true;
  parallel_for_each(c.groups * panels * blocks, grain, [&](int64_t item) {
    alignas(64) float panel[kPackRows * kMaxPanelWidth];
    // In the order in which the weight lies.
    const int64_t row = (c.transposed ? item / panels : item) % blocks * kPackRows;
    const int64_t column = (c.transposed ? item : item / blocks) % panels * width;
    const Piece piece{item / blocks / panels,
                      {row, std::min(rows, row + kPackRows)},
                      {column, std::min(c.outputs, column + width)}};
    read_piece(c, weight, piece, panel);
    if (!are_finite(panel, piece.rows.size() * panel_stride(piece.columns.size()))) is_finite = false;
    write_piece(c, panel, piece, filter);
  });
  if (c.method == ConvolutionMethod::kWinogradLine) transform_line_filter(c, filter);
  filter[flag_offset(convolution)] = is_finite ? 1 : 0;
}

int64_t convolution_scratch(const Convolution& convolution) {
  if (convolution.method == ConvolutionMethod::kDepthwise) return 0;
  if (convolution.geometry.outputs() == 0 || convolution.outputs == 0) return 0;
  // A plan is made before the weights are known, so Winograd's scratch must serve the direct method too.
  int64_t bytes = tries_winograd(convolution) ? winograd_scratch({convolution}) : 0;
  for_each_sweep({convolution}, [&](const Sweep& sweep) { bytes = std::max(bytes, direct_scratch(sweep)); });
  return bytes;
}

void convolve(const Convolution& convolution, const float* x, const float* filter, const Epilogue& epilogue,
              float* y, int64_t y_stride, std::byte* scratch) {
  const Placement placement = Placement::even(y, convolution.geometry, y_stride);
  const float* const flag = filter + flag_offset(convolution);
  Sweep whole{convolution, x, filter, epilogue, placement, *flag == 1};
  if (tries_winograd(whole)) {
    whole.survey = {flag + 1};
    if (whole.survey.largest_input() > 0) return convolve_winograd(whole, scratch);
  }
  for_each_sweep(whole, [&](const Sweep& sweep) {
    sweep.method == ConvolutionMethod::kDepthwise ? convolve_depthwise(sweep)
                                                  : convolve_direct(sweep, scratch);
  });
}

}  // namespace ebb::kernels
