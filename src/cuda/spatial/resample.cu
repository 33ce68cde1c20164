#include "cuda/spatial/resample.h"

#include "cuda/common/launch.h"
#include "cuda/common/numbers.h"

namespace ebb::cuda {
namespace {

struct Tabulator : Resample {
  __device__ void operator()(int64_t output) const {
    Tap* const own = taps + output * most_taps;
    int64_t count = 0;
    AxisMap settled = map;
    settled.read_settings(scale, start, end);
    if (settled.has_fitting_scale() && settled.has_finite_region()) {
      settled.for_each_tap(output, [&](int64_t input, double weight) {
        if (count < most_taps) own[count++] = {input, weight};
        if (!readers) return;
        atomicMax(&readers[input].before_end, static_cast<unsigned long long>(map.outputs() - output));
        atomicMax(&readers[input].end, static_cast<unsigned long long>(output + 1));
      });
    } else {
      report(faults, Fault::kResize, map.inputs(), map.outputs());
    }
    if (count < most_taps) own[count].input = -1;
  }
};

struct Picker : Resample {
  __device__ void operator()(int64_t item) const {
    const Offsets<3> at = loop.locate(item);
    const int64_t input = std::max<int64_t>(taps[at[2] * most_taps].input, 0);
    move_bytes(out.data + at[0], x + at[1] + input * step, static_cast<int>(item_size(out.dtype)));
  }
};

template <class T>
struct Interpolator : Resample {
  template <class Body>
  __device__ void for_each_tap(int64_t output, Body body) const {
    const Tap* const own = taps + output * most_taps;
    for (int64_t i = 0; i < most_taps && own[i].input >= 0; ++i) body(own[i]);
  }

  __device__ void operator()(int64_t item) const {
    const Offsets<3> at = loop.locate(item);
    const int64_t position = at[2];
    T sum = 0;
    bool has_taps = false;
    const auto add = [&](int64_t source, double weight) {
      sum += static_cast<T>(weight) * element<T>(x, at[1] + source * step);
      has_taps = true;
    };
    if (readers) {
      const auto first = map.outputs() - static_cast<int64_t>(readers[position].before_end);
      for (int64_t output = first; output < static_cast<int64_t>(readers[position].end); ++output) {
        for_each_tap(output, [&](const Tap& tap) {
          if (tap.input == position) add(output, tap.weight);
        });
      }
    } else {
      for_each_tap(position, [&](const Tap& tap) { add(tap.input, tap.weight); });
    }
    element<T>(out.data, at[0]) = has_taps ? sum : static_cast<T>(outside);
  }
};

}  // namespace

void run(const Resample& resample) {
  if (resample.readers) {
    check(cudaMemsetAsync(resample.readers, 0,
                          static_cast<size_t>(resample.map.inputs()) * sizeof(TapReaders), stream()),
          "clearing a table of taps");
  }
  launch_threads(resample.map.outputs(), Tabulator{resample});
  if (resample.only_picks) return launch_threads(resample.loop.count, Picker{resample});
  if (resample.out.dtype == DType::kFloat32)
    return launch_threads(resample.loop.count, Interpolator<float>{resample});
  launch_threads(resample.loop.count, Interpolator<double>{resample});
}

}  // namespace ebb::cuda
