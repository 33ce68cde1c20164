#include "cuda/spatial/pooling.h"

#include <cmath>

#include "cuda/common/launch.h"

namespace ebb::cuda {
namespace {

/// The positions first, first + step, and so on.
struct Span {
  int64_t first, count, step;

  __device__ int64_t operator[](int64_t i) const { return first + i * step; }
  __device__ bool contains(int64_t position) const {
    const int64_t distance = position - first;
    return distance >= 0 && distance < count * step && (step == 1 || distance % step == 0);
  }
};

struct Windows : Pooling {
  /// The inputs under an output's window along one axis. Unless it is adaptive, only those in [low, high).
  __device__ static Span clipped(const SweepAxis& axis, int64_t out, int64_t low, int64_t high) {
    const int64_t start = axis.source(out, 0);
    const auto taps_below = [&](int64_t limit) {
      const int64_t distance = std::max<int64_t>(limit - start, 0);
      return std::min(axis.taps, axis.dilation == 1 ? distance : ceil_div(distance, axis.dilation));
    };
    return {axis.source(out, taps_below(low)), taps_below(high) - taps_below(low), axis.dilation};
  }

  __device__ Span under(const SweepAxis& axis, int64_t out) const {
    const int64_t size = axis.input.value();
    if (!adaptive) return clipped(axis, out, 0, size);
    const int64_t first = axis.output.quotient(out * size);
    return {first, axis.output.quotient((out + 1) * size + axis.output.value() - 1) - first, 1};
  }

  /// The outputs whose windows reach over a position of the input. With dilation, some of them skip it.
  __device__ Span over(const SweepAxis& axis, int64_t position) const {
    const int64_t outputs = axis.output.value();
    int64_t first, end;
    if (adaptive) {
      first = axis.input.quotient(position * outputs);
      end = axis.input.quotient((position + 1) * outputs + axis.input.value() - 1);
    } else {
      const int64_t latest = position + axis.pad_before, earliest = latest - (axis.taps - 1) * axis.dilation;
      first = axis.stride.quotient(std::max<int64_t>(earliest, 0) + axis.stride.value() - 1);
      end = axis.stride.quotient(latest) + 1;
    }
    return {first, std::min(end, outputs) - first, 1};
  }

  __device__ int64_t divisor(const SweepAxis& axis, int64_t out) const {
    if (kind == kSum) return 1;
    if (kind == kAverageInside) return under(axis, out).count;
    return clipped(axis, out, -axis.pad_before, axis.input.value() + axis.pad_after).count;
  }

  template <class T>
  __device__ T divisor(int64_t d, int64_t h, int64_t w) const {
    return static_cast<T>(divisor(sweep.axes[0], d)) * static_cast<T>(divisor(sweep.axes[1], h)) *
           static_cast<T>(divisor(sweep.axes[2], w));
  }

  template <class Body>
  __device__ static void for_each(Span d, Span h, Span w, Body body) {
#pragma unroll 1
    for (int64_t i = 0; i < d.count; ++i) {
#pragma unroll 1
      for (int64_t j = 0; j < h.count; ++j) {
#pragma unroll 1
        for (int64_t k = 0; k < w.count; ++k) body(d[i], h[j], w[k]);
      }
    }
  }
};

template <class T>
struct Pooler : Windows {
  __device__ void operator()(int64_t item) const {
    int64_t number = item;
    const int64_t channel = channels.split(number);
    const Pixel p = sweep.pixel(Sweep::kOutput, number);
    const T* const x =
        reinterpret_cast<const T*>(in) + p.image * sweep.area(Sweep::kInput) * channels.value() + channel;
    T result = kind == kMax ? -INFINITY : 0;
    int64_t best = -1;
    for_each(under(sweep.axes[0], p.at[0]), under(sweep.axes[1], p.at[1]), under(sweep.axes[2], p.at[2]),
             [&](int64_t d, int64_t h, int64_t w) {
               const int64_t place = sweep.number(Sweep::kInput, 0, d, h, w);
               const T value = x[place * channels.value()];
               if (kind != kMax) {
                 result += value;
               } else if (best < 0 || !(result >= value || std::isnan(result))) {
                 result = value;
                 best = place;
               }
             });
    if (kind != kMax) result /= divisor<T>(p.at[0], p.at[1], p.at[2]);
    if (out) reinterpret_cast<T*>(out)[item] = result;
    if (places) places[item] = best;
  }
};

template <class T>
struct Unpooler : Windows {
  __device__ void operator()(int64_t item) const {
    int64_t number = item;
    const int64_t channel = channels.split(number);
    const Pixel p = sweep.pixel(Sweep::kInput, number);
    const int64_t place = number - p.image * sweep.area(Sweep::kInput);
    const auto reads = [&](int axis, int64_t output) {
      return under(sweep.axes[axis], output).contains(p.at[axis]);
    };
    T sum = 0;
    for_each(over(sweep.axes[0], p.at[0]), over(sweep.axes[1], p.at[1]), over(sweep.axes[2], p.at[2]),
             [&](int64_t d, int64_t h, int64_t w) {
               const int64_t output =
                   sweep.number(Sweep::kOutput, p.image, d, h, w) * channels.value() + channel;
               const T* const dy = reinterpret_cast<const T*>(in) + output;
               if (kind == kMax) {
                 if (places[output] == place) sum += *dy;
               } else if (reads(0, d) && reads(1, h) && reads(2, w)) {
                 sum += *dy / divisor<T>(d, h, w);
               }
             });
    reinterpret_cast<T*>(out)[item] = sum;
  }
};

template <template <class> class Work>
void launch_over(Sweep::Side side, const Pooling& pooling) {
  const int64_t count = pooling.sweep.pixels(side) * pooling.channels.value();
  if (pooling.dtype == DType::kFloat32) return launch_threads(count, Work<float>{{pooling}});
  launch_threads(count, Work<double>{{pooling}});
}

}  // namespace

void run(const Pooling& pooling) { launch_over<Pooler>(Sweep::kOutput, pooling); }
void run_gradient(const Pooling& pooling) { launch_over<Unpooler>(Sweep::kInput, pooling); }

}  // namespace ebb::cuda
