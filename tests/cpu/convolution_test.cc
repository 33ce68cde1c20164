#include "cpu/convolution/convolution.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "core/allocator.h"
#include "core/threads/parallel.h"
#include "ebb/dtype.h"

namespace ebb::kernels {
namespace {

using Floats = std::vector<float>;
using Method = ConvolutionMethod;

class Random {
 public:
  explicit Random(int seed) : engine_(static_cast<unsigned>(seed)) {}

  int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(engine_); }
  int64_t one_of(std::initializer_list<int64_t> values) {
    return values.begin()[between(0, std::ssize(values) - 1)];
  }
  Floats floats(int64_t count) {
    Floats values(static_cast<size_t>(count));
    for (float& value : values) value = static_cast<float>(between(-1000, 1000)) / 1000;
    return values;
  }

  WindowAxis axis(int64_t longest, bool transposed) {
    WindowAxis axis{.input = between(1, longest),
                    .taps = one_of({1, 2, 3, 3, 5, 7}),
                    .stride = one_of({1, 1, 2, 2, 3, 4}),
                    .dilation = one_of({1, 1, 1, 2, 3}),
                    .pad = between(-1, 3)};
    axis.output = (transposed ? axis.input * axis.stride : axis.input / axis.stride) + between(1, 2);
    return axis;
  }

  Geometry geometry(bool transposed) {
    Geometry g{.batch = between(1, 2)};
    const int64_t axes = between(1, 3);
    g.width = axis(axes == 1 ? 150 : axes == 2 ? 18 : 3, transposed);
    if (axes > 1) g.height = axis(axes == 2 ? 5 : 2, transposed);
    if (axes > 2) g.depth = axis(2, transposed);
    return g;
  }

 private:
  std::mt19937 engine_;
};

/// Calls `body(index in x, index in the weight, index in y)` for every product that the definition has.
template <class Body>
void for_each_product(const Convolution& c, const Body& body) {
  const Geometry& g = c.geometry;
  struct Link {
    int64_t input, tap, output;
  };
  const auto links = [&](const WindowAxis& a) {
    std::vector<Link> found;
    for (int64_t from = 0; from < (c.transposed ? a.input : a.output); ++from) {
      for (int64_t tap = 0; tap < a.taps; ++tap) {
        const int64_t to = from * a.stride + tap * a.dilation - a.pad;
        if (to < 0 || to >= (c.transposed ? a.output : a.input)) continue;
        found.push_back(c.transposed ? Link{from, tap, to} : Link{to, tap, from});
      }
    }
    return found;
  };
  const auto planes = links(g.depth), rows = links(g.height), columns = links(g.width);
  for (int64_t n = 0; n < g.batch; ++n) {
    for (const Link& d : planes) {
      for (const Link& h : rows) {
        for (const Link& w : columns) {
          const int64_t in =
              ((n * g.depth.input + d.input) * g.height.input + h.input) * g.width.input + w.input;
          const int64_t out =
              ((n * g.depth.output + d.output) * g.height.output + h.output) * g.width.output + w.output;
          const int64_t tap = (d.tap * g.height.taps + h.tap) * g.width.taps + w.tap;
          for (int64_t k = 0; k < c.out_channels(); ++k) {
            const int64_t first = k / c.outputs * c.inputs;
            for (int64_t i = 0; i < c.inputs; ++i) {
              const int64_t pair = c.transposed ? (first + i) * c.outputs + k % c.outputs : k * c.inputs + i;
              body(in * c.in_channels() + first + i, pair * g.taps() + tap, out * c.out_channels() + k);
            }
          }
        }
      }
    }
  }
}

/// Scratch that is full of NaNs, which spread if anything is read before it is written.
class Scratch {
 public:
  explicit Scratch(int64_t bytes) : bytes_(static_cast<size_t>(bytes + kAlignment), std::byte{0xFF}) {}
  std::byte* data() { return bytes_.data() + (-reinterpret_cast<uintptr_t>(bytes_.data()) % kAlignment); }

 private:
  std::vector<std::byte> bytes_;
};

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

/// Each sum has `terms` products of numbers below one.
void expect_near(const Floats& found, const std::vector<double>& expected, int64_t terms, double unit) {
  const double tolerance = unit * std::sqrt(static_cast<double>(terms + 4));
  for (size_t i = 0; i < found.size(); ++i) ASSERT_NEAR(found[i], expected[i], tolerance) << "at " << i;
}

void check_convolution(const Convolution& c, Random& random, float zero_below = -1) {
  const Geometry& g = c.geometry;
  Floats x = random.floats(g.batch * g.input_area() * c.in_channels());
  for (float& value : x) value = value < zero_below ? 0 : value;
  const Floats weight = random.floats(c.out_channels() * c.inputs * g.taps());
  const Floats bias = random.floats(c.out_channels());
  const Floats scale = random.floats(c.out_channels());
  const Floats other = random.floats(g.outputs() * c.out_channels());
  const bool joins = !c.transposed && c.method != Method::kDepthwise && random.between(0, 2) > 0;
  const bool in_place = joins && random.between(0, 1);
  const Activation activations[] = {
      {}, {Activation::kRelu}, {Activation::kClamp, -1, 2}, {Activation::kTanh}};
  Epilogue epilogue{.bias = random.between(0, 3) ? bias.data() : nullptr,
                    .other_stride = c.out_channels(),
                    .join = static_cast<Join>(joins ? random.between(0, 2) : 0),
                    .activation = activations[random.between(0, 3)],
                    .scale = random.between(0, 1) ? scale.data() : nullptr};

  const auto as_multiplied = [&](Floats values) {
    if (c.method != Method::kBFloat16) return values;
    for (float& value : values) value = BFloat16(value);
    return values;
  };
  const Floats left = as_multiplied(x), right = as_multiplied(weight);
  std::vector<double> expected(other.size());
  for_each_product(c,
                   [&](int64_t in, int64_t w, int64_t out) { expected[out] += double{left[in]} * right[w]; });
  for (size_t i = 0; i < expected.size(); ++i) {
    double& y = expected[i];
    if (epilogue.scale) y *= scale[i % scale.size()];
    if (epilogue.bias) y += bias[i % bias.size()];
    if (joins && epilogue.join == Join::kAddBefore) y += other[i];
    if (epilogue.activation.kind == Activation::kRelu) y = std::max(y, 0.0);
    if (epilogue.activation.kind == Activation::kClamp) y = std::clamp(y, -1.0, 2.0);
    if (epilogue.activation.kind == Activation::kTanh) y = std::tanh(y);
    if (epilogue.join == Join::kAddAfter) y += other[i];
    if (epilogue.join == Join::kMultiplyAfter) y *= other[i];
  }

  const auto run = [&](int threads) {
    const ThreadLimit limit(threads);
    Floats filter(static_cast<size_t>(filter_size(c)), kNaN);
    pack_filter(c, weight.data(), filter.data(), Scratch(filter_scratch(c)).data());
    Floats y = in_place ? other : Floats(other.size(), kNaN);
    if (joins) epilogue.other = in_place ? y.data() : other.data();
    convolve(c, x.data(), filter.data(), epilogue, y.data(), c.out_channels(),
             Scratch(convolution_scratch(c)).data());
    return y;
  };
  const Floats y = run(1);
  expect_near(y, expected, c.inputs * g.taps(),
              c.method == Method::kWinograd4 || c.method == Method::kWinogradLine ? 4e-5 : 2e-6);
  EXPECT_TRUE(y == run(3));
  EXPECT_TRUE(y == run(static_cast<int>(random.one_of({2, 16, 64, 128}))));
}

void check_weight_gradient(const Convolution& c, Random& random) {
  const Geometry& g = c.geometry;
  const Floats x = random.floats(g.batch * g.input_area() * c.in_channels());
  const Floats dy = random.floats(g.outputs() * c.out_channels());
  std::vector<double> expected(static_cast<size_t>(c.out_channels() * c.inputs * g.taps()));
  for_each_product(c, [&](int64_t in, int64_t w, int64_t out) { expected[w] += double{x[in]} * dy[out]; });
  const auto run = [&](int threads) {
    const ThreadLimit limit(threads);
    Floats dweight(expected.size(), kNaN);
    weight_gradient(c, x.data(), dy.data(), dweight.data(), Scratch(weight_gradient_scratch(c)).data());
    return dweight;
  };
  const Floats dweight = run(1);
  expect_near(dweight, expected, g.outputs(), 2e-6);
  EXPECT_TRUE(dweight == run(3) && dweight == run(64));
}

Convolution random_direct(Random& random, bool transposed) {
  return {random.geometry(transposed), random.one_of({1, 1, 2, 3}), random.one_of({1, 3, 8, 17, 33}),
          random.one_of({1, 4, 16, 24, 70}), transposed};
}

Convolution random_depthwise(Random& random, bool transposed) {
  return {random.geometry(transposed), random.one_of({1, 5, 16, 40}), 1, 1, transposed, Method::kDepthwise};
}

template <class Body>
void for_seeds(int count, const Body& body) {
  for (int seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    body(random);
  }
}

TEST(Convolution, Direct) {
  for_seeds(80, [](Random& random) { check_convolution(random_direct(random, false), random); });
}

TEST(Convolution, Transposed) {
  for_seeds(60, [](Random& random) { check_convolution(random_direct(random, true), random); });
}

TEST(Convolution, BFloat16) {
  for_seeds(60, [](Random& random) {
    const bool transposed = random.between(0, 2) == 0;
    Convolution c = random_direct(random, transposed);
    if (random.between(0, 3) == 0) {  // Taps are cut into several chunks.
      c.geometry = {.width = random.between(0, 1) ? random.axis(9, transposed) : WindowAxis{130, 130}};
      c.inputs = random.one_of({301, 601, 1200});
    }
    c.method = Method::kBFloat16;
    check_convolution(c, random);
  });
}

TEST(Convolution, Paired) {
  for_seeds(30, [](Random& random) {
    const int64_t pixels = random.one_of({1, 4, 23, 150});
    check_convolution({{.batch = random.between(1, 2), .width = {pixels, pixels}},
                       1,
                       random.one_of({3, 97, 130, 515, 1100}),
                       random.one_of({5, 24, 70}),
                       false,
                       Method::kPaired},
                      random);
  });
}

TEST(Convolution, Depthwise) {
  for_seeds(200, [](Random& random) {
    check_convolution(random_depthwise(random, random.between(0, 2) == 0), random);
  });
}

TEST(Convolution, DepthwiseThreeByThree) {
  for_seeds(60, [](Random& random) {
    Convolution c = random_depthwise(random, false);
    c.geometry = {2, {}, random.axis(20, false), random.axis(random.one_of({9, 70}), false)};
    c.geometry.height.taps = c.geometry.width.taps = 3;
    c.geometry.width.stride = random.between(1, 2);
    c.geometry.width.dilation = 1;
    if (random.between(0, 5) == 0) c.groups = 530;
    check_convolution(c, random);
  });
}

TEST(Convolution, LargeDepthwiseFilters) {
  for_seeds(30, [](Random& random) {
    Convolution c = random_depthwise(random, false);
    const int64_t taps = random.between(8, 32), input = random.between(1, 40);
    c.geometry = {1, {}, random.axis(4, false), {input, input, taps, 1, 1, random.between(0, taps)}};
    check_convolution(c, random);
  });
}

TEST(Convolution, SmallGroups) {
  for_seeds(40, [](Random& random) {
    const int64_t members = random.one_of({2, 4, 8});
    const Method method = suits_depthwise(members, members) ? Method::kDepthwise : Method::kDirect;
    check_convolution({random.geometry(false), random.one_of({1, 3, 4, 11}), members, members, false, method},
                      random);
  });
}

TEST(Convolution, FewOutputs) {
  for_seeds(40, [](Random& random) {
    const bool transposed = random.between(0, 3) == 0;
    check_convolution({random.geometry(transposed), random.between(1, 2), random.one_of({16, 50}),
                       random.between(1, 4), transposed},
                      random);
  });
}

TEST(Convolution, InputsWithManyZeros) {
  for_seeds(30, [](Random& random) {
    const bool transposed = random.between(0, 4) == 0;
    Convolution c{{.width = random.axis(12, transposed)},
                  random.between(1, 2),
                  random.one_of({32, 70, 130, 600}),
                  random.one_of({128, 200, 260}),
                  transposed};
    if (random.between(0, 2) == 0) c = {{.width = {130, 130}}, 1, random.one_of({33, 140}), c.outputs};
    check_convolution(c, random, static_cast<float>(random.between(-1, 4)) / 4);
  });
}

TEST(Convolution, SkippingZerosHidesNoNaN) {
  const Convolution c{{.width = {8, 8}}, 1, 64, 128};
  const auto count_nans = [&](float first_input, float first_weight) {
    Floats x(8 * 64), weight(128 * 64, 1), filter(static_cast<size_t>(filter_size(c))), y(8 * 128);
    x[0] = first_input;
    weight[0] = first_weight;
    pack_filter(c, weight.data(), filter.data());
    convolve(c, x.data(), filter.data(), {}, y.data(), 128, Scratch(convolution_scratch(c)).data());
    return std::count_if(y.begin(), y.end(), [](float value) { return std::isnan(value); });
  };
  EXPECT_EQ(count_nans(kNaN, 1), 128);
  EXPECT_EQ(count_nans(0, std::numeric_limits<float>::infinity()), 8);
}

TEST(Convolution, DepthsAndWidthsOfSeveralBlocks) {
  for_seeds(16, [](Random& random) {
    const int64_t taps = random.one_of({1, 1, 2, 210});
    Convolution c{{.width = {7, 7, taps, 1, 1, taps / 2}}, 1, taps > 2 ? 3 : 600, random.one_of({20, 530})};
    check_convolution(c, random);
    c.outputs = 20;
    check_weight_gradient(c, random);
  });
}

TEST(Convolution, WithoutInputsIsTheEpilogueOfZero) {
  for_seeds(8, [](Random& random) { check_convolution({random.geometry(false), 1, 0, 5}, random); });
}

TEST(Convolution, Winograd) {
  for_seeds(40, [](Random& random) {
    const auto axis = [&](int64_t longest) {
      const int64_t input = random.between(1, longest), pad = random.between(0, 2);
      return WindowAxis{input, std::max<int64_t>(1, input + pad - random.between(0, 2)), 3, 1, 1, pad};
    };
    const Convolution c{{random.between(1, 2), {}, axis(9), axis(40)},
                        1,
                        random.one_of({3, 16, 21}),
                        random.one_of({5, 16, 72}),
                        false,
                        random.between(0, 1) ? Method::kWinograd2 : Method::kWinograd4};
    check_convolution(c, random);
  });
}

TEST(Convolution, WinogradAlongALine) {
  for_seeds(30, [](Random& random) {
    const auto axis = [&](int64_t output, int64_t taps) {
      const int64_t dilation = random.one_of({1, 1, 3}), pad = random.between(0, taps - 1);
      return WindowAxis{output + random.between(0, taps), output, taps, 1, dilation, pad};
    };
    Geometry g{random.between(1, 2),
               {},
               axis(random.between(1, 2), random.one_of({1, 1, 2})),
               axis(random.between(100, 130), random.between(2, 11))};
    if (random.between(0, 3) == 0) std::swap(g.height, g.width);
    check_convolution(
        {g, 1, random.one_of({3, 16, 21}), random.one_of({5, 16, 72}), false, Method::kWinogradLine}, random);
  });
}

TEST(Convolution, WeightGradient) {
  for_seeds(40, [](Random& random) {
    check_weight_gradient(random_direct(random, false), random);
    check_weight_gradient(random_depthwise(random, false), random);
  });
}

TEST(Convolution, WeightGradientOfSeveralSlabs) {
  Random random(0);
  const Geometry g{3, {}, {21, 21, 3, 1, 1, 1}, {23, 23, 3, 1, 1, 1}};
  check_weight_gradient({g, 1, 3, 18}, random);
  check_weight_gradient({g, 18, 1, 1, false, Method::kDepthwise}, random);
}

}  // namespace
}  // namespace ebb::kernels
