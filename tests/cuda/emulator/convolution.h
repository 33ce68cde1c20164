#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cuda/emulator/device.h"

namespace ebb::emulator {

/// A convolution by its definition, as cuDNN describes it. Its arrays are the input, the weight and the
/// output.
struct Convolution {
  using Sizes = std::vector<int64_t>;

  size_t unknown;  ///< The array that is computed from the other two.
  std::array<Sizes, 3> sizes, strides;
  Sizes steps, dilations, pads_before, pads_after;
  bool rounds = false;  ///< To TF32.

  int64_t elements(size_t array) const {
    int64_t count = 1;
    for (const int64_t size : sizes[array]) count *= size;
    return count;
  }

  /// The arrays must be dense, with adjacent channels.
  template <class T>
  void run(const std::array<void*, 3>& addresses) const {
    std::array<std::vector<double>, 3> arrays;
    for (size_t i = 0; i < 3; ++i) {
      const T* const data = static_cast<T*>(addresses[i]);
      arrays[i].resize(static_cast<size_t>(elements(i)));
      for (size_t k = 0; i != unknown && k < arrays[i].size(); ++k)
        arrays[i][k] = rounds ? rounded(static_cast<float>(data[k]), 10) : data[k];
    }
    for (int64_t image = 0; image < sizes[0][0]; ++image)
      visit(2, {&arrays[0][image * strides[0][0]], arrays[1].data(), &arrays[2][image * strides[2][0]]});
    std::copy(arrays[unknown].begin(), arrays[unknown].end(), static_cast<T*>(addresses[unknown]));
  }

 private:
  /// Pairs each output with each tap, from this axis on.
  void visit(size_t axis, std::array<double*, 3> at) const {
    if (axis == sizes[0].size()) return mix_channels(at[0], at[1], at[2]);
    for (int64_t out = 0; out < sizes[2][axis]; ++out) {
      for (int64_t tap = 0; tap < sizes[1][axis]; ++tap) {
        const int64_t in = out * steps[axis - 2] + tap * dilations[axis - 2] - pads_before[axis - 2];
        if (in < 0 || in >= sizes[0][axis]) continue;
        visit(axis + 1, {at[0] + in * strides[0][axis], at[1] + tap * strides[1][axis],
                         at[2] + out * strides[2][axis]});
      }
    }
  }

  void mix_channels(double* input, double* weight, double* output) const {
    const int64_t members = sizes[1][1], in_group = sizes[1][0] / (sizes[0][1] / members);
    for (int64_t k = 0; k < sizes[1][0]; ++k) {
      double *x = input + k / in_group * members, *w = weight + k * strides[1][0];
      for (int64_t c = 0; c < members; ++c) {
        if (unknown == 0) x[c] += w[c] * output[k];
        if (unknown == 1) w[c] += x[c] * output[k];
        if (unknown == 2) output[k] += x[c] * w[c];
      }
    }
  }
};

}  // namespace ebb::emulator
