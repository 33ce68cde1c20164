#pragma once

#include <optional>

#include "ebb/nn/module.h"
#include "ebb/ops/spatial.h"

#pragma GCC visibility push(default)

// Convolution, pooling and resizing as modules.
namespace ebb::nn {

struct ConvOptions {
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  PerAxis kernel_size;
  PerAxis stride = 1;
  PerAxis padding = 0;
  PerAxis dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  std::string padding_mode = "zeros";  ///< Or "reflect", "replicate" or "circular", unless transposed.
  bool same_padding = false;           ///< Pads so as to keep the spatial sizes, unless transposed.
  PerAxis output_padding = 0;          ///< Only if transposed.
};
class ConvBase : public Layer<ConvOptions> {
 public:
  void reset_parameters() override;
  Tensor forward(const Tensor& x) override;

 protected:
  ConvBase(size_t axes, bool transposed, ConvOptions settings);

 private:
  Tensor pad_input(const Tensor& x) const;

  size_t axes_;
  bool transposed_;
};
template <size_t kAxes, bool kTransposed>
struct Conv : ConvBase {
  explicit Conv(ConvOptions settings) : ConvBase(kAxes, kTransposed, std::move(settings)) {}
};
using Conv1d = Conv<1, false>;
using Conv2d = Conv<2, false>;
using Conv3d = Conv<3, false>;
using ConvTranspose1d = Conv<1, true>;
using ConvTranspose2d = Conv<2, true>;
using ConvTranspose3d = Conv<3, true>;

struct MaxPoolOptions {
  PerAxis kernel_size;
  PerAxis stride;  ///< `kernel_size` by default.
  PerAxis padding = 0;
  PerAxis dilation = 1;
  bool ceil_mode = false;
};
template <auto kPool>
struct MaxPool : Layer<MaxPoolOptions> {
  using Layer::Layer;
  Tensor forward(const Tensor& x) override {
    return kPool(x, options.kernel_size, options.stride, options.padding, options.dilation,
                 options.ceil_mode);
  }
};
using MaxPool1d = MaxPool<max_pool1d>;
using MaxPool2d = MaxPool<max_pool2d>;
using MaxPool3d = MaxPool<max_pool3d>;

struct AvgPoolOptions {
  PerAxis kernel_size;
  PerAxis stride;  ///< `kernel_size` by default.
  PerAxis padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<int64_t> divisor_override;
};
template <auto kPool>
struct AvgPool : Layer<AvgPoolOptions> {
  using Layer::Layer;
  Tensor forward(const Tensor& x) override {
    return kPool(x, options.kernel_size, options.stride, options.padding, options.ceil_mode,
                 options.count_include_pad, options.divisor_override);
  }
};
struct AvgPool1d : Layer<AvgPoolOptions> {
  using Layer::Layer;
  Tensor forward(const Tensor& x) override;
};
using AvgPool2d = AvgPool<avg_pool2d>;
using AvgPool3d = AvgPool<avg_pool3d>;

struct AdaptivePoolOptions {
  PerAxis output_size;
};
template <auto kPool>
struct AdaptivePool : Layer<AdaptivePoolOptions> {
  using Layer::Layer;
  Tensor forward(const Tensor& x) override { return kPool(x, options.output_size); }
};
using AdaptiveAvgPool1d = AdaptivePool<adaptive_avg_pool1d>;
using AdaptiveAvgPool2d = AdaptivePool<adaptive_avg_pool2d>;
using AdaptiveAvgPool3d = AdaptivePool<adaptive_avg_pool3d>;
using AdaptiveMaxPool1d = AdaptivePool<adaptive_max_pool1d>;
using AdaptiveMaxPool2d = AdaptivePool<adaptive_max_pool2d>;
using AdaptiveMaxPool3d = AdaptivePool<adaptive_max_pool3d>;

struct UpsampleOptions {
  PerAxis size;
  std::vector<double> scale_factor;
  std::string mode = "nearest";
  std::optional<bool> align_corners;
  bool recompute_scale_factor = false;
};
struct Upsample : Layer<UpsampleOptions> {
  using Layer::Layer;
  Tensor forward(const Tensor& x) override {
    return interpolate(x, options.size, options.scale_factor, options.mode, options.align_corners,
                       options.recompute_scale_factor);
  }
};

}  // namespace ebb::nn

#pragma GCC visibility pop
