#pragma once

#include "ebb/nn/functional.h"
#include "ebb/nn/module.h"

#pragma GCC visibility push(default)

namespace ebb::nn {

/// A function without settings, as a module.
template <Tensor (*kFunction)(const Tensor&)>
struct Stateless : Module {
  Tensor forward(const Tensor& x) override { return kFunction(x); }
};
using ReLU = Stateless<relu>;
using ReLU6 = Stateless<functional::relu6>;
using Sigmoid = Stateless<sigmoid>;
using LogSigmoid = Stateless<log_sigmoid>;
using Tanh = Stateless<tanh>;
using SiLU = Stateless<silu>;
using Mish = Stateless<mish>;
using SELU = Stateless<selu>;
using Hardswish = Stateless<hardswish>;

struct Hardsigmoid : Module {
  Tensor forward(const Tensor& x) override { return hardsigmoid(x); }
};

struct LeakyReLUOptions {
  double negative_slope = 0.01;
};
struct LeakyReLU : Layer<LeakyReLUOptions> {
  using Layer::Layer;
  Tensor forward(const Tensor& x) override { return leaky_relu(x, options.negative_slope); }
};

struct ELUOptions {
  double alpha = 1;
};
struct ELU : Layer<ELUOptions> {
  using Layer::Layer;
  Tensor forward(const Tensor& x) override { return elu(x, options.alpha); }
};

struct GELUOptions {
  std::string approximate = "none";
};
struct GELU : Layer<GELUOptions> {
  using Layer::Layer;
  Tensor forward(const Tensor& x) override { return gelu(x, options.approximate); }
};

struct SoftplusOptions {
  double beta = 1;
  double threshold = 20;
};
struct Softplus : Layer<SoftplusOptions> {
  using Layer::Layer;
  Tensor forward(const Tensor& x) override { return softplus(x, options.beta, options.threshold); }
};

struct HardtanhOptions {
  double min_val = -1;
  double max_val = 1;
};
struct Hardtanh : Layer<HardtanhOptions> {
  using Layer::Layer;
  Tensor forward(const Tensor& x) override {
    return functional::hardtanh(x, options.min_val, options.max_val);
  }
};

struct AxisOptions {
  int64_t dim = -1;
};
/// A function along one axis, as a module.
template <Tensor (*kFunction)(const Tensor&, int64_t)>
struct AlongAxis : Layer<AxisOptions> {
  using Layer::Layer;
  Tensor forward(const Tensor& x) override { return kFunction(x, options.dim); }
};
using GLU = AlongAxis<glu>;
using Softmax = AlongAxis<softmax>;
using LogSoftmax = AlongAxis<log_softmax>;

struct PReLUOptions {
  int64_t num_parameters = 1;
  double init = 0.25;
};
struct PReLU : Layer<PReLUOptions> {
  explicit PReLU(PReLUOptions settings = {});
  void reset_parameters() override;
  Tensor forward(const Tensor& x) override { return prelu(x, tensor("weight")); }
};

}  // namespace ebb::nn

#pragma GCC visibility pop
