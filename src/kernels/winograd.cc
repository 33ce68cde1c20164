// Winograd's minimal filtering for 3 x 3 convolutions (Lavin and Gray, 2015).
//
// An m x m tile of outputs takes (m + 2)^2 multiplications for each pair of channels instead of 9 m^2. Tiles
// of the input and the filter are transformed, multiplied point by point, which over the channels is one
// matrix product for each point, and transformed back. A block of tiles goes through all three steps while
// it is in the cache.

#include "core/cpu.h"
#include "core/parallel.h"
#include "kernels/convolution_methods.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/winograd.cc"
#include <hwy/foreach_target.h>

#include "kernels/dispatch.h"
#include "kernels/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

using lanes::Floats;
using lanes::splat;

/// The one-dimensional transforms. Each reads `in(i)` and calls `out(i, value)`.
template <int kTile>
struct Transform;

/// Interpolates at 0, 1, -1 and infinity.
template <>
struct Transform<2> {
  static HWY_INLINE void filter(const auto& in, const auto& out) {
    const Floats ends = in(0) + in(2);
    out(0, in(0));
    out(1, (ends + in(1)) * splat(0.5F));
    out(2, (ends - in(1)) * splat(0.5F));
    out(3, in(2));
  }
  static HWY_INLINE void input(const auto& in, const auto& out) {
    const Floats d0 = in(0), d1 = in(1), d2 = in(2), d3 = in(3);
    out(0, d0 - d2);
    out(1, d1 + d2);
    out(2, d2 - d1);
    out(3, d1 - d3);
  }
  static HWY_INLINE void output(const auto& in, const auto& out) {
    const Floats m0 = in(0), m1 = in(1), m2 = in(2), m3 = in(3);
    out(0, m0 + m1 + m2);
    out(1, m1 - m2 - m3);
  }
};

/// Interpolates at 0, 1, -1, 2, -2 and infinity.
template <>
struct Transform<4> {
  static HWY_INLINE void filter(const auto& in, const auto& out) {
    const Floats ends = in(0) + in(2);
    const Floats far_ends = hn::MulAdd(splat(4), in(2), in(0));
    out(0, in(0) * splat(0.25F));
    out(1, (ends + in(1)) * splat(-1.0F / 6));
    out(2, (ends - in(1)) * splat(-1.0F / 6));
    out(3, hn::MulAdd(splat(2), in(1), far_ends) * splat(1.0F / 24));
    out(4, hn::NegMulAdd(splat(2), in(1), far_ends) * splat(1.0F / 24));
    out(5, in(2));
  }
  static HWY_INLINE void input(const auto& in, const auto& out) {
    const Floats d0 = in(0), d1 = in(1), d2 = in(2), d3 = in(3), d4 = in(4), d5 = in(5);
    const Floats near_even = hn::NegMulAdd(splat(4), d2, d4), near_odd = hn::NegMulAdd(splat(4), d1, d3);
    const Floats far_even = d4 - d2, far_odd = d3 - d1;
    out(0, hn::MulAdd(splat(4), d0 - d2, far_even));
    out(1, near_even + near_odd);
    out(2, near_even - near_odd);
    out(3, hn::MulAdd(splat(2), far_odd, far_even));
    out(4, hn::NegMulAdd(splat(2), far_odd, far_even));
    out(5, hn::NegMulAdd(splat(4), far_odd, d5 - d3));
  }
  static HWY_INLINE void output(const auto& in, const auto& out) {
    const Floats m0 = in(0), m1 = in(1), m2 = in(2), m3 = in(3), m4 = in(4), m5 = in(5);
    const Floats near_even = m1 + m2, near_odd = m1 - m2, far_even = m3 + m4, far_odd = m3 - m4;
    out(0, m0 + near_even + far_even);
    out(1, hn::MulAdd(splat(2), far_odd, near_odd));
    out(2, hn::MulAdd(splat(4), far_even, near_even));
    out(3, hn::MulAdd(splat(8), far_odd, near_odd) + m5);
  }
};

/// Applies a transform from kFrom values to kTo down the columns of a square and then along its rows.
template <int kFrom, int kTo>
HWY_INLINE void both_ways(const auto& transform, const auto& in, const auto& out) {
  Floats middle[kTo][kFrom];
#pragma GCC unroll 6
  for (int j = 0; j < kFrom; ++j) {
    transform([&](int i) EBB_LAMBDA { return in(i, j); },
              [&](int i, Floats v) EBB_LAMBDA { middle[i][j] = v; });
  }
#pragma GCC unroll 6
  for (int i = 0; i < kTo; ++i) {
    transform([&](int j) EBB_LAMBDA { return middle[i][j]; },
              [&](int j, Floats v) EBB_LAMBDA { out(i, j, v); });
  }
}

template <int kTile>
void transform_filter(const float* taps, int64_t width, float* points, int64_t point_stride) {
  const lanes::Whole access;
  for (int64_t k = 0; k < width; k += lanes::kCount) {
    both_ways<3, kTile + 2>(
        [](const auto& in, const auto& out) EBB_LAMBDA { Transform<kTile>::filter(in, out); },
        [&](int i, int j) EBB_LAMBDA { return access.load(taps + (i * 3 + j) * width + k); },
        [&](int i, int j, Floats v)
            EBB_LAMBDA { access.store(v, points + (i * (kTile + 2) + j) * point_stride + k); });
  }
}

template <int kTile>
class Winograd {
 public:
  explicit Winograd(const Sweep& sweep)
      : sweep_(sweep),
        tiles_across_(ceil_div(sweep.geometry.width.output, kTile)),
        tiles_down_(ceil_div(sweep.geometry.height.output, kTile)),
        tiles_(sweep.geometry.batch * tiles_down_ * tiles_across_),
        width_(panel_width()),
        channel_stride_(round_up(sweep.inputs, lanes::kCount)),
        product_stride_(kPoints * panel_stride(sweep.outputs) + kSkew),
        finish_(sweep.epilogue.activation) {
    // A block takes up to half of the L2 cache, but has enough tiles to hide the fetching of the filter.
    const int64_t tile_bytes =
        (kPoints * channel_stride_ + product_stride_) * static_cast<int64_t>(sizeof(float));
    const int64_t most = std::clamp<int64_t>(cache_sizes().l2 / 2 / tile_bytes / kTileRows, 3, 8) * kTileRows;
    block_tiles_ = std::min(tiles_, round_up(ceil_div(tiles_, ceil_div(tiles_, most)), kTileRows));
    point_stride_ = block_tiles_ * channel_stride_ + kSkew;
    held_block_ = layout_.add<int64_t>(1);

    inputs_ = layout_.add<float>(kPoints * point_stride_);
    products_ = layout_.add<float>(block_tiles_ * product_stride_);
  }

  int64_t scratch_bytes() const { return layout_.bytes() * thread_count(); }

  void run(std::byte* scratch) const {
    for (int worker = 0; worker < thread_count(); ++worker)
      *layout_.find<int64_t>(scratch, worker, held_block_) = -1;
    const int64_t panels = ceil_div(sweep_.outputs, width_);
    const int64_t grain = grain_for(nanoseconds_for(kPoints * block_tiles_ * sweep_.inputs * width_));
    parallel_for(ceil_div(tiles_, block_tiles_) * panels, grain, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t item = begin; item < end; ++item) {
        run_panel(item / panels, item % panels * width_, scratch, worker);
      }
    });
  }

 private:
  static constexpr int kSide = kTile + 2;
  static constexpr int64_t kPoints = winograd_points(kTile);
  /// Keeps buffers that are walked together out of each other's cache sets.
  static constexpr int64_t kSkew = 16;

  /// Calls `body(index from the first, first output)` for some tiles.
  void for_each_tile(int64_t first, int64_t count, const auto& body) const {
    const Geometry& g = sweep_.geometry;
    const int64_t row = first / tiles_across_;
    Pixel at{row / tiles_down_, 0, row % tiles_down_ * kTile, first % tiles_across_ * kTile};
    for (int64_t i = 0; i < count; ++i) {
      body(i, at);
      if ((at.w += kTile) < g.width.output) continue;
      at =
          at.h + kTile < g.height.output ? Pixel{at.image, 0, at.h + kTile, 0} : Pixel{at.image + 1, 0, 0, 0};
    }
  }

  void run_panel(int64_t block, int64_t column, std::byte* scratch, int worker) const {
    float* const inputs = layout_.find<float>(scratch, worker, inputs_);
    float* const products = layout_.find<float>(scratch, worker, products_);
    const int64_t first = block * block_tiles_;
    const int64_t count = std::min(block_tiles_, tiles_ - first);
    if (int64_t& held = *layout_.find<int64_t>(scratch, worker, held_block_); held != block) {
      for_each_tile(first, count, [&](int64_t i, const Pixel& at) HWY_ATTR {
        transform_input(at, inputs + i * channel_stride_);
      });
      held = block;
    }

    const int64_t columns = std::min(width_, sweep_.outputs - column);
    const int64_t b_stride = panel_stride(columns);
    const int64_t point_size = sweep_.inputs * b_stride;
    const int64_t whole_size = kPoints * packed_size(sweep_.inputs, sweep_.outputs);
    const float* const filter_end = sweep_.filter + whole_size;
    PanelProduct product{.rows = count,
                         .columns = b_stride,
                         .depth = sweep_.inputs,
                         .b = sweep_.filter + column * kPoints * sweep_.inputs,
                         .b_stride = b_stride,
                         .c_stride = product_stride_};
    for (int64_t point = 0; point < kPoints; ++point, product.b += point_size) {
      product.a = {inputs + point * point_stride_, channel_stride_};
      product.c = products + point * b_stride;
      if (whole_size > kSmallFilter) {
        product.upcoming = product.b + point_size == filter_end ? sweep_.filter : product.b + point_size;
        product.upcoming_size = std::min(point_size, filter_end - product.upcoming);
      }
      multiply_panel(product);
    }
    for_each_tile(first, count, [&](int64_t i, const Pixel& at) HWY_ATTR {
      transform_output(at, products + i * product_stride_, b_stride, {column, column + columns});
    });
  }

  HWY_NOINLINE void transform_input(const Pixel& at, float* points) const {
    const Geometry& g = sweep_.geometry;
    const int64_t top = at.h - g.height.pad, left = at.w - g.width.pad;
    const int64_t height = g.height.input, width = g.width.input, channels = sweep_.inputs;
    const int64_t corner = (g.input_line(at.image, 0, top) + left) * channels;
    const int64_t line_step = width * channels, point_stride = point_stride_;
    const float* const x = sweep_.x;
    const auto transform = [&](const auto& is_inside) EBB_LAMBDA {
      lanes::for_each(channels, [&](int64_t channel, auto access) EBB_LAMBDA {
        both_ways<kSide, kSide>(
            [](const auto& in, const auto& out) EBB_LAMBDA { Transform<kTile>::input(in, out); },
            [&](int i, int j) EBB_LAMBDA {
              return is_inside(i, j) ? access.load(x + (corner + channel + j * channels + i * line_step))
                                     : splat(0);
            },
            [&](int i, int j, Floats v)
                EBB_LAMBDA { lanes::Whole().store(v, points + channel + (i * kSide + j) * point_stride); });
      });
    };
    if (top >= 0 && left >= 0 && top + kSide <= height && left + kSide <= width) {
      return transform([](int, int) { return true; });
    }
    uint64_t in_line = 0, inside = 0;  // One bit for each pixel.
    for (int j = 0; j < kSide; ++j) in_line |= uint64_t{g.width.contains(left + j)} << j;
    for (int i = 0; i < kSide; ++i) inside |= g.height.contains(top + i) ? in_line << (i * kSide) : 0;
    transform([=](int i, int j) { return (inside >> (i * kSide + j) & 1) != 0; });
  }

  HWY_NOINLINE void transform_output(const Pixel& at, const float* points, int64_t point_step,
                                     Interval columns) const {
    const Geometry& g = sweep_.geometry;
    const int64_t down = std::min<int64_t>(kTile, g.height.output - at.h);
    const int64_t across = std::min<int64_t>(kTile, g.width.output - at.w);
    const Pixel steps = sweep_.y.steps;
    float* const y = sweep_.y.at(at) + columns.begin;
    const Epilogue epilogue =
        sweep_.epilogue.from((at.image * g.height.output + at.h) * g.width.output + at.w, columns.begin);
    const float* const other = epilogue.other;
    const int64_t other_w = epilogue.other_stride, other_h = other_w * g.width.output;
    const Floats low = splat(finish_.low), high = splat(finish_.high);
    const bool joins_before = other && epilogue.join == Join::kAddBefore;
    const bool joins_after = other && !joins_before;

    // `other` may be the result itself, so until it has been read the tile is kept apart.
    alignas(64) float apart[kTile * kTile * kMaxPanelWidth];
    float* const to = joins_after ? apart : y;
    const int64_t step_w = joins_after ? kMaxPanelWidth : steps.w;
    const int64_t step_h = joins_after ? kTile * kMaxPanelWidth : steps.h;
    lanes::for_each(columns.size(), [&](int64_t k, auto access) EBB_LAMBDA {
      const Floats shift = epilogue.bias ? access.load(epilogue.bias + k) : splat(0);
      both_ways<kSide, kTile>(
          [](const auto& in, const auto& out) EBB_LAMBDA { Transform<kTile>::output(in, out); },
          [&](int i, int j)
              EBB_LAMBDA { return lanes::Whole().load(points + k + (i * kSide + j) * point_step); },
          [&](int i, int j, Floats v) EBB_LAMBDA {
            if (i >= down || j >= across) return;
            v = v + shift;
            if (joins_before) v = v + access.load(other + i * other_h + j * other_w + k);
            access.store(math::at_most(math::at_least(v, low), high), to + i * step_h + j * step_w + k);
          });
    });
    for (int64_t i = 0; i < down && (finish_.has_rest() || joins_after); ++i) {
      activate_rows(finish_.rest, to + i * step_h, across, columns.size(), step_w);
      for (int64_t j = 0; joins_after && j < across; ++j) {
        lanes::for_each(columns.size(), [&](int64_t k, auto access) EBB_LAMBDA {
          const Floats v = access.load(to + i * step_h + j * step_w + k);
          const Floats operand = access.load(other + i * other_h + j * other_w + k);
          access.store(epilogue.join == Join::kAddAfter ? v + operand : v * operand,
                       y + i * steps.h + j * steps.w + k);
        });
      }
    }
  }

  const Sweep& sweep_;
  int64_t tiles_across_, tiles_down_, tiles_;
  int64_t width_;
  int64_t channel_stride_;
  int64_t product_stride_;
  Finish finish_;
  int64_t block_tiles_;
  int64_t point_stride_;
  ScratchLayout layout_;
  int64_t held_block_, inputs_, products_;
};

void transform_taps(int64_t tile, const float* taps, int64_t width, float* points, int64_t point_stride) {
  (tile == 2 ? transform_filter<2> : transform_filter<4>)(taps, width, points, point_stride);
}

int64_t scratch_bytes(const Sweep& sweep) {
  return winograd_tile(sweep.method) == 2 ? Winograd<2>(sweep).scratch_bytes()
                                          : Winograd<4>(sweep).scratch_bytes();
}

void run_winograd(const Sweep& sweep, std::byte* scratch) {
  winograd_tile(sweep.method) == 2 ? Winograd<2>(sweep).run(scratch) : Winograd<4>(sweep).run(scratch);
}

}  // namespace
}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

void transform_winograd_filter(int64_t tile, const float* taps, int64_t width, float* points,
                               int64_t point_stride) {
  EBB_DISPATCH(transform_taps)(tile, taps, width, points, point_stride);
}

int64_t winograd_scratch(const Sweep& sweep) { return EBB_DISPATCH(scratch_bytes)(sweep); }

void convolve_winograd(const Sweep& sweep, std::byte* scratch) { EBB_DISPATCH(run_winograd)(sweep, scratch); }

}  // namespace ebb::kernels
#endif
