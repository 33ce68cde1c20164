#pragma once

#include <array>

#include "ebb/tensor.h"

// The state of a reversible sequence, and the summaries by which backward checks that it has rebuilt it.
namespace ebb::autograd {

/// Two streams, held more precisely than their dtype: in 64-bit fixed point, or in float64.
/// Nothing here is seen by the tape. Peaks are largest magnitudes, and infinite if anything is not finite.
class Streams {
 public:
  Streams() = default;
  /// The scale suits values up to `peak`, and leaves them room to grow 32,768-fold.
  static Streams fixed_point(TensorList values, double peak);
  static Streams floating(TensorList values);

  /// Rounded to the streams' dtype.
  const Tensor& value(size_t stream) const { return values_[stream]; }
  const Tensor& precise(size_t stream) const { return precise_[stream]; }

  /// For fixed point. Each returns the peak of `delta` and the result, which is valid if that `fits`.
  double add(size_t stream, const Tensor& delta) { return accumulate(stream, delta, scale_); }
  double subtract(size_t stream, const Tensor& delta) { return accumulate(stream, delta, -scale_); }
  bool fits(double peak) const;

  /// For float64.
  void set(size_t stream, const Tensor& precise);

  Streams clone() const;

 private:
  double accumulate(size_t stream, const Tensor& delta, double scale);

  DType dtype_ = DType::kFloat32;
  double scale_ = 1;
  std::array<Tensor, 2> precise_;
  std::array<Tensor, 2> values_;
};

double peak_of(const Tensor& x);

/// A hash of the elements.
uint32_t fingerprint(TensorList tensors);

/// A few sums of a float64 tensor's elements under pseudo-random signs. The distance between two sketches
/// estimates the Euclidean distance between their tensors.
class Sketch {
 public:
  Sketch() = default;
  explicit Sketch(const Tensor& x);

  double norm() const { return norm_; }
  double distance(const Sketch& other) const;

 private:
  std::array<double, 32> sums_{};
  double norm_ = 0;
};

}  // namespace ebb::autograd
