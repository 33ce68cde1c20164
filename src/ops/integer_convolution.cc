#include "ops/integer_convolution.h"

#include "ops/creation.h"
#include "ops/integer_products.h"
#include "ops/pad.h"
#include "ops/rules.h"

namespace ebb {
namespace {

constexpr int64_t kMostTaps = 49;

// Puts the taps along one spatial axis side by side in the last.
Tensor unfold(const Tensor& x, int64_t axis, int64_t taps, const Dim& positions, const Window& window) {
  Tensors shifted;
  for (int64_t tap = 0; tap < taps; ++tap) {
    shifted.push_back(apply(
        kSlice, {x}, SliceAttrs{1 + axis, tap * window.dilations[axis], positions, window.strides[axis]}));
  }
  return taps == 1 ? shifted[0] : cat(shifted, -1);
}

}  // namespace

// Unfolded bytes take about as much memory as the same image does in float32.
Tensor try_integer_convolution(const Tensor& x, const Tensor& x_zero, const Tensor& weight,
                               const Tensor& weight_zero, const ConvolutionAttrs& attrs) {
  if (attrs.groups != 1 || attrs.transposed || !weight.shape().is_static() || weight.numel() == 0) return {};
  if (x_zero && (x_zero.shape().numel() != 1 || x_zero.dtype() != x.dtype())) return {};
  const Shape result = attrs.result_shape(x.shape(), weight.shape());
  if (spatial_sizes(weight).numel().value() > kMostTaps) return {};

  const Window& window = attrs.window;
  Tensor rows = movedim(x, {1}, {-1});
  if (window.is_padded()) {
    const auto on_spatial_axes = [](const Shape& pads) { return pads.inserting(0, 0).followed_by({0}); };
    rows = pad_axes(rows, on_spatial_axes(window.pads_before), on_spatial_axes(window.pads_after),
                    PadMode::kConstant, x_zero ? reshape(x_zero, {}) : scalar_tensor(0, x.dtype()));
  }
  for (int64_t axis = window.axes(); axis-- > 0;)
    rows = unfold(rows, axis, weight.size(2 + axis), result[2 + axis], window);
  return try_integer_matmul(rows, x_zero, transpose(flatten(movedim(weight, {1}, {-1}), 1), 0, 1),
                            weight_zero);
}

}  // namespace ebb
