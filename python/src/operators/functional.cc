// The operators that ebb.nn.functional offers.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "bindings.h"
#include "core/check.h"
#include "ebb/ops/normalization.h"
#include "ebb/ops/products.h"
#include "ebb/ops/random.h"
#include "ebb/ops/spatial.h"
#include "operators/autocast.h"

namespace ebb::python {
namespace {

/// Binds the forms for one, two and three spatial axes. `pattern` is their name, with {} for that count.
template <class Function, bool kAutocast = false, class... Extra>
void bind_ranks(nb::module_& m, const char* pattern, std::array<Function*, 3> functions,
                const Extra&... extra) {
  for (size_t i = 0; i < functions.size(); ++i) {
    const std::string name = fmt::format(fmt::runtime(pattern), i + 1);
    if constexpr (kAutocast) {
      m.def(name.c_str(), autocast(functions[i]), extra...);
    } else {
      m.def(name.c_str(), functions[i], extra...);
    }
  }
}

template <class Pad>
using Convolution = Tensor(const Tensor&, const Tensor&, const Tensor&, IntList, Pad, IntList, int64_t);

template <Convolution<Padding>* kConvolve>
Tensor with_named_padding(const Tensor& x, const Tensor& weight, const Tensor& bias, IntList stride,
                          std::string_view padding, IntList dilation, int64_t groups) {
  if (padding != "same" && padding != "valid") {
    fail(R"(convolution: padding is {}; expected "same", "valid" or sizes)", quote(padding));
  }
  return kConvolve(x, weight, bias, stride, padding == "same" ? Padding::kSame : Padding::kValid, dilation,
                   groups);
}

void bind_spatial(nb::module_& m) {
  const auto none = nb::none();
  bind_ranks<Convolution<IntList>, true>(m, "conv{}d", {conv1d, conv2d, conv3d}, "input"_a, "weight"_a,
                                         "bias"_a = none, "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
                                         "groups"_a = 1);
  bind_ranks<Convolution<std::string_view>, true>(
      m, "conv{}d", {with_named_padding<conv1d>, with_named_padding<conv2d>, with_named_padding<conv3d>},
      "input"_a, "weight"_a, "bias"_a = none, "stride"_a = 1, "padding"_a = "valid", "dilation"_a = 1,
      "groups"_a = 1);
  bind_ranks<decltype(conv_transpose1d), true>(
      m, "conv_transpose{}d", {conv_transpose1d, conv_transpose2d, conv_transpose3d}, "input"_a, "weight"_a,
      "bias"_a = none, "stride"_a = 1, "padding"_a = 0, "output_padding"_a = 0, "groups"_a = 1,
      "dilation"_a = 1);

  const auto bind_max_pool = [&](const char* pattern, auto functions) {
    bind_ranks(m, pattern, functions, "input"_a, "kernel_size"_a, "stride"_a = none, "padding"_a = 0,
               "dilation"_a = 1, "ceil_mode"_a = false);
  };
  bind_max_pool("max_pool{}d", std::array{max_pool1d, max_pool2d, max_pool3d});
  bind_max_pool("max_pool{}d_with_indices",
                std::array{max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices});
  const auto bind_avg_pool = [&](const char* name, auto function, const auto&... more) {
    m.def(name, function, "input"_a, "kernel_size"_a, "stride"_a = none, "padding"_a = 0,
          "ceil_mode"_a = false, "count_include_pad"_a = true, more...);
  };
  bind_avg_pool("avg_pool1d", avg_pool1d);
  bind_avg_pool("avg_pool2d", avg_pool2d, "divisor_override"_a = none);
  bind_avg_pool("avg_pool3d", avg_pool3d, "divisor_override"_a = none);
  bind_ranks(m, "adaptive_avg_pool{}d",
             std::array{adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d}, "input"_a,
             "output_size"_a);
  bind_ranks(m, "adaptive_max_pool{}d",
             std::array{adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d}, "input"_a,
             "output_size"_a);
  m.def(
      "interpolate",
      [](const Tensor& x, const Shape& size, const std::vector<double>& scale_factor, std::string_view mode,
         std::optional<bool> align_corners, bool recompute, bool antialias) {
        return interpolate(x, size, scale_factor, mode, align_corners, recompute, antialias);
      },
      "input"_a, "size"_a = none, "scale_factor"_a = nb::tuple(), "mode"_a = "nearest",
      "align_corners"_a = none, "recompute_scale_factor"_a = false, "antialias"_a = false);
}

}  // namespace

EBB_BINDINGS(m) {
  const auto none = nb::none();
  m.def("leaky_relu", &leaky_relu, "input"_a, "negative_slope"_a = 0.01);
  m.def("elu", &elu, "input"_a, "alpha"_a = 1.0);
  m.def("gelu", &gelu, "input"_a, "approximate"_a = "none");
  m.def("celu", &celu, "input"_a, "alpha"_a = 1.0);
  m.def("selu", &selu, "input"_a);
  m.def("prelu", autocast(&prelu), "input"_a, "weight"_a);
  m.def("mish", &mish, "input"_a);
  m.def("log_sigmoid", &log_sigmoid, "input"_a);
  m.def("silu", &silu, "input"_a);
  m.def("softplus", &softplus, "input"_a, "beta"_a = 1.0, "threshold"_a = 20.0);
  m.def("hardsigmoid", &hardsigmoid, "input"_a, "alpha"_a = 1.0 / 6, "beta"_a = 0.5);
  m.def("hardswish", &hardswish, "input"_a);
  m.def("glu", &glu, "input"_a, "dim"_a = -1);
  m.def("dropout", &dropout, "input"_a, "p"_a = 0.5, "training"_a = true);

  m.def("softmax", &softmax, "input"_a, "dim"_a);
  m.def("log_softmax", &log_softmax, "input"_a, "dim"_a);
  m.def("layer_norm", &layer_norm, "input"_a, "normalized_shape"_a, "weight"_a = none, "bias"_a = none,
        "eps"_a = 1e-5);
  m.def("rms_norm", &rms_norm, "input"_a, "normalized_shape"_a, "weight"_a = none, "eps"_a = 1e-6);
  m.def("group_norm", &group_norm, "input"_a, "num_groups"_a, "weight"_a = none, "bias"_a = none,
        "eps"_a = 1e-5);
  m.def("batch_norm", &batch_norm, "input"_a, "running_mean"_a.none(), "running_var"_a.none(),
        "weight"_a = none, "bias"_a = none, "training"_a = false, "momentum"_a = 0.1, "eps"_a = 1e-5);

  m.def("linear", autocast(&linear), "input"_a, "weight"_a, "bias"_a = none);
  m.def("scaled_dot_product_attention", autocast(&scaled_dot_product_attention), "query"_a, "key"_a,
        "value"_a, "attn_mask"_a = none, "dropout_p"_a = 0.0, "is_causal"_a = false, "scale"_a = none,
        "enable_gqa"_a = false);
  bind_spatial(m);
}

}  // namespace ebb::python
