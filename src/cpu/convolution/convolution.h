#pragma once

#include <cstddef>

#include "cpu/products/panel.h"
#include "cpu/spatial/geometry.h"

// Convolution of dense channels-last images. A `weight` is row-major, as models hold it; a `filter` is the
// same values packed for one method and instruction set.
namespace ebb::kernels {

enum class ConvolutionMethod : uint8_t {
  kDirect,     ///< A matrix product whose rows are the windows, read where they lie.
  kDepthwise,  ///< Lanes are channels. For the groups that `suits_depthwise` accepts.
  kWinograd2,  ///< For 3 x 3 filters with unit strides and one group, in tiles of 2 x 2 or 4 x 4 outputs.
  kWinograd4,
  kWinogradLine,  ///< For other filters with one group, in tiles along one axis, whose stride is one.
  kBFloat16,      ///< The direct method, with both operands rounded to bfloat16.
  kPaired,        ///< The direct method on the paired micro-kernel, for a pointwise convolution of one group.
};

struct Convolution {
  /// If transposed, the roles are exchanged: `source` maps an input and a tap to an output.
  Geometry geometry;
  int64_t groups = 1;
  int64_t inputs = 0;  ///< Channels in each group.
  int64_t outputs = 0;
  bool transposed = false;
  ConvolutionMethod method = ConvolutionMethod::kDirect;

  int64_t in_channels() const { return groups * inputs; }
  int64_t out_channels() const { return groups * outputs; }
};

/// Whether the depthwise method takes groups of so many channels: one, or a number that divides half a
/// vector. In a transposed convolution or a gradient it takes only groups of one.
bool suits_depthwise(int64_t inputs, int64_t outputs);

/// Whether the direct method may skip the zeros of its input, given this many output channels, and this many
/// adjacent elements in each part of a window.
bool may_skip_zeros(int64_t outputs, int64_t segment_length);

/// The floats in a packed filter. Packing depends on neither the image's sizes nor the padding.
int64_t filter_size(const Convolution& convolution);
/// The bytes of scratch that packing needs. The direct and depthwise methods need none.
int64_t filter_scratch(const Convolution& convolution);
void pack_filter(const Convolution& convolution, const float* weight, float* filter,
                 std::byte* scratch = nullptr);

/// Scratch is in bytes, for `thread_count()` workers. Neither a depthwise nor a transposed convolution
/// takes an `epilogue.other`. The result's pixels are `y_stride` apart.
int64_t convolution_scratch(const Convolution& convolution);
void convolve(const Convolution& convolution, const float* x, const float* filter, const Epilogue& epilogue,
              float* y, int64_t y_stride, std::byte* scratch);

/// The gradient of the weight of a convolution that is not transposed, given that of its result.
int64_t weight_gradient_scratch(const Convolution& convolution);
void weight_gradient(const Convolution& convolution, const float* x, const float* dy, float* dweight,
                     std::byte* scratch);

/// The same for float64, by plain loops. `bias` may be null.
void convolve(const Convolution& convolution, const double* x, const double* weight, const double* bias,
              double* y);
void weight_gradient(const Convolution& convolution, const double* x, const double* dy, double* dweight);

}  // namespace ebb::kernels
