#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "ebb/tensor.h"

#pragma GCC visibility push(default)

// Convolution, pooling and resizing of [batch, channels, spatial...], with PyTorch's meanings. Except in
// `interpolate` the batch axis may be left out. A list holds one value per spatial axis, or one for all.
namespace ebb {

/// `weight` is [out channels, in channels / groups, kernel...]. Results are channels-last in memory.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, IntList stride = {1},
              IntList padding = {0}, IntList dilation = {1}, int64_t groups = 1);
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, IntList stride = {1},
              IntList padding = {0}, IntList dilation = {1}, int64_t groups = 1);
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, IntList stride = {1},
              IntList padding = {0}, IntList dilation = {1}, int64_t groups = 1);

/// Padding by name. `kSame` keeps the spatial sizes, and needs a stride of one.
enum class Padding : uint8_t { kValid, kSame };
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, IntList stride, Padding padding,
              IntList dilation = {1}, int64_t groups = 1);
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, IntList stride, Padding padding,
              IntList dilation = {1}, int64_t groups = 1);
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias, IntList stride, Padding padding,
              IntList dilation = {1}, int64_t groups = 1);

/// `weight` is [in channels, out channels / groups, kernel...].
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, IntList stride = {1},
                        IntList padding = {0}, IntList output_padding = {0}, int64_t groups = 1,
                        IntList dilation = {1});
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, IntList stride = {1},
                        IntList padding = {0}, IntList output_padding = {0}, int64_t groups = 1,
                        IntList dilation = {1});
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, IntList stride = {1},
                        IntList padding = {0}, IntList output_padding = {0}, int64_t groups = 1,
                        IntList dilation = {1});

/// An empty `stride` means `kernel_size`. NaN counts as the largest value.
Tensor max_pool1d(const Tensor& x, IntList kernel_size, IntList stride = {}, IntList padding = {0},
                  IntList dilation = {1}, bool ceil_mode = false);
Tensor max_pool2d(const Tensor& x, IntList kernel_size, IntList stride = {}, IntList padding = {0},
                  IntList dilation = {1}, bool ceil_mode = false);
Tensor max_pool3d(const Tensor& x, IntList kernel_size, IntList stride = {}, IntList padding = {0},
                  IntList dilation = {1}, bool ceil_mode = false);

/// The maxima, and the row-major position of each within its channel.
std::pair<Tensor, Tensor> max_pool1d_with_indices(const Tensor& x, IntList kernel_size, IntList stride = {},
                                                  IntList padding = {0}, IntList dilation = {1},
                                                  bool ceil_mode = false);
std::pair<Tensor, Tensor> max_pool2d_with_indices(const Tensor& x, IntList kernel_size, IntList stride = {},
                                                  IntList padding = {0}, IntList dilation = {1},
                                                  bool ceil_mode = false);
std::pair<Tensor, Tensor> max_pool3d_with_indices(const Tensor& x, IntList kernel_size, IntList stride = {},
                                                  IntList padding = {0}, IntList dilation = {1},
                                                  bool ceil_mode = false);

Tensor avg_pool1d(const Tensor& x, IntList kernel_size, IntList stride = {}, IntList padding = {0},
                  bool ceil_mode = false, bool count_include_pad = true);
Tensor avg_pool2d(const Tensor& x, IntList kernel_size, IntList stride = {}, IntList padding = {0},
                  bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<int64_t> divisor_override = {});
Tensor avg_pool3d(const Tensor& x, IntList kernel_size, IntList stride = {}, IntList padding = {0},
                  bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<int64_t> divisor_override = {});

Tensor adaptive_avg_pool1d(const Tensor& x, const Shape& output_size);
Tensor adaptive_avg_pool2d(const Tensor& x, const Shape& output_size);
Tensor adaptive_avg_pool3d(const Tensor& x, const Shape& output_size);
Tensor adaptive_max_pool1d(const Tensor& x, const Shape& output_size);
Tensor adaptive_max_pool2d(const Tensor& x, const Shape& output_size);
Tensor adaptive_max_pool3d(const Tensor& x, const Shape& output_size);

/// Give either `size` or `scale_factor`, and leave the other empty. `mode` is "nearest", "nearest-exact",
/// "linear", "bilinear", "trilinear", "bicubic" or "area".
Tensor interpolate(const Tensor& x, const Shape& size, List<double> scale_factor = {},
                   std::string_view mode = "nearest", std::optional<bool> align_corners = {},
                   bool recompute_scale_factor = false, bool antialias = false);

}  // namespace ebb

#pragma GCC visibility pop
