#include <cmath>

#include "cuda/convolution/convolution.h"
#include "cuda/reduction/tree.h"

namespace ebb::cuda {
namespace {

/// A thread computes one element of the output, or of the input.
template <class T>
struct Convolver : Convolution {
  ConvolutionArrays arrays;
  Divider channels, in_group;  ///< Of what is computed.

  __device__ void operator()(int64_t item) const {
    const bool forward = unknown == kOutput;
    int64_t number = item;
    const int64_t channel = channels.split(number);
    int64_t group = channel;
    const int64_t member = in_group.split(group);
    const Pixel p = sweep.pixel(forward ? Sweep::kOutput : Sweep::kInput, number);

    // The weight is [groups * outputs][taps][inputs].
    const int64_t filter = sweep.taps() * inputs;
    const int64_t terms = forward ? inputs : outputs, step = forward ? 1 : filter;
    const T* const weights = reinterpret_cast<const T*>(arrays.weight) +
                             (forward ? channel * filter : group * outputs * filter + member);
    const T* const known = reinterpret_cast<const T*>(forward ? arrays.input : arrays.output) + group * terms;
    const auto partner = [&](int axis, int64_t tap) {
      const SweepAxis& along = sweep.axes[axis];
      if (!forward) return along.reader(p.at[axis], tap);
      const int64_t source = along.source(p.at[axis], tap);
      return along.contains(source) ? source : -1;
    };

    T sum = 0;
#pragma unroll 1
    for (int64_t i = 0; i < sweep.axes[0].taps; ++i) {
      const int64_t d = partner(0, i);
#pragma unroll 1
      for (int64_t j = 0; d >= 0 && j < sweep.axes[1].taps; ++j) {
        const int64_t h = partner(1, j);
#pragma unroll 1
        for (int64_t k = 0; h >= 0 && k < sweep.axes[2].taps; ++k) {
          const int64_t w = partner(2, k);
          if (w < 0) continue;
          const T* const pixel =
              known +
              sweep.number(forward ? Sweep::kInput : Sweep::kOutput, p.image, d, h, w) * groups * terms;
          const T* const tap = weights + ((i * sweep.axes[1].taps + j) * sweep.axes[2].taps + k) * inputs;
          for (int64_t c = 0; c < terms; ++c) sum = std::fma(pixel[c], tap[c * step], sum);
        }
      }
    }
    reinterpret_cast<T*>(forward ? arrays.output : arrays.input)[item] = sum;
  }
};

/// Results are numbered with the tap outermost, so that neighbouring threads read neighbouring channels.
template <class T>
struct WeightSums : Convolution {
  using State = double;
  struct Place {
    int64_t input, output;  ///< Channels.
    int64_t tap[3];
    int64_t offset;  ///< In the weight.
  };
  struct Term {
    T input, output;
  };

  ConvolutionArrays arrays;

  __device__ State identity() const { return 0; }

  __device__ Place start(int64_t result) const {
    const int64_t member = result % inputs, output = result / inputs % (groups * outputs);
    const int64_t tap = result / (inputs * groups * outputs), width = sweep.axes[2].taps,
                  height = sweep.axes[1].taps;
    return {output / outputs * inputs + member,
            output,
            {tap / width / height, tap / width % height, tap % width},
            (output * sweep.taps() + tap) * inputs + member};
  }

  __device__ Term fetch(const Place& place, int64_t number) const {
    const Pixel p = sweep.pixel(Sweep::kOutput, number);
    int64_t at[3];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      at[axis] = sweep.axes[axis].source(p.at[axis], place.tap[axis]);
      if (!sweep.axes[axis].contains(at[axis])) return {};
    }
    const int64_t source = sweep.number(Sweep::kInput, p.image, at[0], at[1], at[2]);
    return {reinterpret_cast<const T*>(arrays.input)[source * groups * inputs + place.input],
            reinterpret_cast<const T*>(arrays.output)[number * groups * outputs + place.output]};
  }

  __device__ State add(State sum, const Place& /*place*/, Term term) const {
    return sum + term.input * term.output;
  }
  __device__ State join(State a, State b) const { return a + b; }
  __device__ void finish(const Place& place, State sum) const {
    reinterpret_cast<T*>(arrays.weight)[place.offset] = static_cast<T>(sum);
  }
};

template <class T>
void launch_direct(const DirectConvolution& direct) {
  const Convolution& c = direct.convolution;
  if (c.unknown == Convolution::kWeight)
    return launch_reduction(WeightSums<T>{c, direct.arrays}, direct.split, direct.partials);
  const bool forward = c.unknown == Convolution::kOutput;
  const int64_t in_group = forward ? c.outputs : c.inputs;
  launch_threads(c.sweep.pixels(forward ? Sweep::kOutput : Sweep::kInput) * c.groups * in_group,
                 Convolver<T>{c, direct.arrays, Divider(c.groups * in_group), Divider(in_group)});
}

}  // namespace

void run(const DirectConvolution& direct) {
  direct.convolution.dtype == DType::kFloat32 ? launch_direct<float>(direct) : launch_direct<double>(direct);
}

}  // namespace ebb::cuda
