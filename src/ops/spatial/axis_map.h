#pragma once

#include <algorithm>
#include <cmath>

#include "core/arithmetic.h"
#include "core/portable.h"
#include "ops/spatial/resize.h"

namespace ebb {

/// For a call of kResample: which inputs, its *taps*, each output is a weighted sum of.
class AxisMap {
 public:
  /// Until `read_settings` is called, the scale is the ratio of the sizes.
  explicit AxisMap(const Call& call) : AxisMap(call, call.attrs.as<ResampleAttrs>()) {}

  EBB_PORTABLE int64_t inputs() const { return inputs_; }
  EBB_PORTABLE int64_t outputs() const { return outputs_; }
  double scale() const { return scale_; }
  double start() const { return start_; }
  double end() const { return end_; }

  /// The most taps that an output can have, for any scale that fits.
  int64_t max_taps() const {
    if (options_.mode == ResizeOptions::kNearest || outputs_ == 0) return 1;
    return 2 * radius() * (options_.antialias ? ceil_div(2 * inputs_, outputs_) : 1);
  }

  /// From the call's other inputs, of which any may be null. The two checks below must then hold.
  EBB_PORTABLE void read_settings(const double* scale, const double* start, const double* end) {
    if (start) start_ = *start;
    if (end) end_ = *end;
    const double ratio = scale_;
    if (!ignores_scale_ && (scale || fixed_scale_ != 0)) scale_ = scale ? *scale : fixed_scale_;
    is_ratio_ = static_cast<float>(scale_) == static_cast<float>(ratio);
  }

  EBB_PORTABLE bool has_fitting_scale() const {
    return outputs_ == 0 || (std::isfinite(scale_) && 2 * scale_ * from_ >= to_);
  }
  EBB_PORTABLE bool has_finite_region() const { return std::isfinite(start_ - end_); }

  /// Calls `emit(input, weight)`, or does not if the output lies outside the cropped region.
  template <class Emit>
  EBB_PORTABLE void for_each_tap(int64_t output, Emit emit) const {
    const auto clamped = [&](double index) {
      return static_cast<int64_t>(std::min(std::max(index, 0.0), from_ - 1));
    };
    const bool nearest = options_.mode == ResizeOptions::kNearest;
    const double position = nearest ? nearest_source(output) : source<double>(output);
    const bool crops = options_.coordinates == ResizeOptions::kTfCropAndResize;
    if (crops && !(position >= 0 && position <= from_ - 1)) return;
    if (nearest) return emit(clamped(rounded(position)), 1);

    const double squeeze = options_.antialias ? std::min(scale_, 1.0) : 1;
    const auto reach = static_cast<int64_t>(std::ceil(static_cast<double>(radius()) / squeeze));
    const auto for_each_weight = [&](const auto& body) {
      for (int64_t step = 1 - reach; step <= reach; ++step) {
        const double index = std::floor(position) + static_cast<double>(step);
        if (options_.exclude_outside && (index < 0 || index >= from_)) continue;
        if (const double weight = filter(std::abs(index - position) * squeeze); weight != 0)
          body(index, weight);
      }
    };
    double total = 0;
    for_each_weight([&](double, double weight) { total += weight; });
    for_each_weight([&](double index, double weight) { emit(clamped(index), weight / total); });
  }

 private:
  AxisMap(const Call& call, const ResampleAttrs& attrs)
      : options_(attrs.options),
        fixed_scale_(attrs.scale),
        multiplies_(attrs.multiplies),
        ignores_scale_(attrs.ignores_scale != 0),
        inputs_((attrs.transposed ? call.out : call.in)[0].size(attrs.axis)),
        outputs_((attrs.transposed ? call.in : call.out)[0].size(attrs.axis)),
        from_(static_cast<double>(inputs_)),
        to_(static_cast<double>(outputs_)),
        scale_(to_ / from_) {}

  EBB_PORTABLE int64_t radius() const { return options_.mode == ResizeOptions::kCubic ? 2 : 1; }

  EBB_PORTABLE double filter(double distance) const {
    if (options_.mode == ResizeOptions::kLinear) return std::max(0.0, 1 - distance);
    const double a = options_.cubic_coefficient;
    if (distance < 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
  }

  EBB_PORTABLE double rounded(double position) const {
    switch (options_.rounding) {
      case ResizeOptions::kRoundPreferFloor: return std::ceil(position - 0.5);
      case ResizeOptions::kRoundPreferCeil: return std::floor(position + 0.5);
      case ResizeOptions::kFloor: return std::floor(position);
      case ResizeOptions::kCeil: return std::ceil(position);
    }
    return position;
  }

  /// The position of an output in the input, for nearest mode. A rounding error in it can select another
  /// input, so its precision matters.
  EBB_PORTABLE double nearest_source(int64_t output) const {
    const bool has_ties = options_.rounding == ResizeOptions::kRoundPreferFloor ||
                          options_.rounding == ResizeOptions::kRoundPreferCeil;
    if (has_ties && is_ratio_) return source<double>(output);
    // Otherwise as in the engines that models come from: in float32, where 1e-6 from a tie is a tie.
    const double position =
        std::max(inputs_, outputs_) < (1 << 22) ? source<float>(output) : source<double>(output);
    const double tie = std::floor(position) + 0.5;
    return has_ties && std::abs(position - tie) <= 1e-6 ? tie : position;
  }

  template <class T>
  EBB_PORTABLE double source(int64_t output) const {
    const auto x = static_cast<T>(output);
    const auto last = static_cast<T>(from_ - 1);
    const auto length = static_cast<T>(to_);
    const auto unscaled = [&](T value) {
      // One division of whole numbers and halves is exact at a tie.
      if (std::is_same_v<T, double> && is_ratio_) return value * static_cast<T>(from_) / length;
      return multiplies_ ? value * static_cast<T>(1 / scale_) : value / static_cast<T>(scale_);
    };
    const T half = 0.5;
    switch (options_.coordinates) {
      case ResizeOptions::kHalfPixel: return unscaled(x + half) - half;
      case ResizeOptions::kHalfPixelSymmetric:
        return static_cast<T>(is_ratio_ ? 0 : (from_ - to_ / scale_) / 2) + unscaled(x + half) - half;
      case ResizeOptions::kPytorchHalfPixel: return outputs_ > 1 ? unscaled(x + half) - half : 0;
      case ResizeOptions::kAlignCorners: return outputs_ > 1 ? x * last / (length - 1) : 0;
      case ResizeOptions::kAsymmetric: return unscaled(x);
      case ResizeOptions::kTfHalfPixelForNearest: return unscaled(x + half);
      case ResizeOptions::kTfCropAndResize: break;
    }
    const auto start = static_cast<T>(start_);
    const auto end = static_cast<T>(end_);
    return outputs_ > 1 ? start * last + x * (end - start) * last / (length - 1)
                        : half * (start + end) * last;
  }

  ResizeOptions options_;
  double fixed_scale_;
  bool multiplies_, ignores_scale_;
  int64_t inputs_, outputs_;
  double from_, to_;
  double scale_;
  bool is_ratio_ = true;  ///< Whether the scale is the ratio of the sizes, as nearly as float32 can tell.
  double start_ = 0, end_ = 1;
};

}  // namespace ebb
