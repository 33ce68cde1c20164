#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "capi/onnx_writer.h"
#include "ebb/autograd.h"
#include "ebb/nn/onnx.h"
#include "ebb/ops/in_place.h"
#include "ebb/ops/normalization.h"
#include "formats/onnx/import/import.h"
#include "runtime/remote_backend.h"
#include "runtime/traced_model.h"

namespace ebb {
namespace {

using testing::FloatNear;
using testing::Pointwise;

constexpr int64_t kFeatures = 40, kHidden = 48, kClasses = 5;

Tensor to_remote(const Tensor& x) { return copy_(remote_backend().allocate_tensor(type_of(x)), x.detach()); }

void expect_remote_and_close(const Tensor& found, const Tensor& expected) {
  EXPECT_TRUE(remote_backend().holds(found));
  EXPECT_EQ(type_of(found), type_of(expected));
  EXPECT_THAT(found.to_vector<float>(), Pointwise(FloatNear(1e-5F), expected.to_vector<float>()));
}

/// A classifier. Its first weight is large, and so is read while loading; the others are constants of the
/// graph. The device has no kernel for softmax, or for any fused gradient.
class SecondBackend : public testing::Test {
 protected:
  SecondBackend() {
    manual_seed(3);
    const auto random = [](int64_t count) { return (randn({count}) / 4).to_vector<float>(); };
    std::ofstream(path_, std::ios::binary)
        << testbed::OnnxWriter()
               .input("x", EBB_FLOAT32, {"batch", std::to_string(kFeatures)})
               .weight("w1", {kFeatures, kHidden}, random(kFeatures * kHidden))
               .weight("b1", {kHidden}, random(kHidden))
               .weight("w2", {kHidden, kClasses}, random(kHidden * kClasses))
               .node("Gemm", {"x", "w1", "b1"}, "hidden")
               .node("Relu", {"hidden"}, "active")
               .node("MatMul", {"active", "w2"}, "scores")
               .node("Softmax", {"scores"}, "y")
               .output("y")
               .as_model("classifier");
  }
  ~SecondBackend() override { std::filesystem::remove(path_); }

  const std::string path_ = testing::TempDir() + "classifier" + std::to_string(getpid()) + ".onnx";
};

TEST_F(SecondBackend, RunsAModelAsTheCpuDoes) {
  const Model on_cpu = make_model(import_onnx(path_), {});
  for (const bool optimize : {true, false}) {
    const Model model = make_model(import_onnx(path_), {.optimize = optimize}, remote_backend());
    EXPECT_GE(remote_bytes(), kFeatures * kHidden * 4);
    for (const int64_t batch : {1, 7, 1}) {
      const Tensor x = randn({batch, kFeatures});
      expect_remote_and_close(run(model, {to_remote(x)})[0], run(on_cpu, {x})[0]);
      expect_remote_and_close(run(model, {x})[0], run(on_cpu, {x})[0]);
    }
  }
  EXPECT_EQ(remote_bytes(), 0);
}

TEST_F(SecondBackend, GivesTheGradientsThatTheCpuDoes) {
  const Tensor x = randn({6, kFeatures});
  const Tensor target = rand({6, kClasses});
  const auto gradients = [&](Tensor (*place)(const Tensor&)) {
    const nn::ModulePtr module = nn::from_onnx(path_);
    const Tensors parameters = module->parameters();
    for (const Tensor& parameter : parameters) set_data(parameter, place(parameter));
    return autograd::grad({sum(square(module->call({place(x)})[0] - place(target)))}, parameters);
  };
  const Tensors expected = gradients([](const Tensor& on_host) { return on_host.detach(); });
  const Tensors found = gradients(to_remote);
  ASSERT_EQ(found.size(), 3);
  for (size_t i = 0; i < found.size(); ++i) expect_remote_and_close(found[i], expected[i]);
}

TEST_F(SecondBackend, RunsATracedGradientFromAPlan) {
  const auto gradient = [](TensorList in) {
    const Tensor weight = in[1].detach().requires_grad_();
    return autograd::grad({sum(square(softmax(relu(linear(in[0], weight)), 1)))}, {weight});
  };
  const Tensors in{randn({6, kFeatures}), randn({kClasses, kFeatures}) / 4};
  const Model model = traced_model({type_of(in[0]), type_of(in[1])}, gradient, {}, remote_backend());
  expect_remote_and_close(run(model, in)[0], gradient(in)[0]);
}

TEST_F(SecondBackend, RefusesWhatItCannotRunByName) {
  const Tensor x = ones({2});
  EXPECT_ERROR((sin(to_remote(x))), "sin: the remote back end has no kernel for it");
  EXPECT_ERROR((traced_model(
                   {type_of(x)}, [](TensorList in) { return Tensors{sin(in[0])}; }, {}, remote_backend())),
               "sin: the remote back end has no kernel for it");
}

TEST_F(SecondBackend, MixesWithTheHostOnlyForSingleNumbers) {
  const Tensor x = to_remote(ones({2}));
  expect_remote_and_close(x + full({}, 2.0), full({2}, 3.0));
  EXPECT_ERROR((x + ones({2})), "add: expected tensors on one device, found remote and cpu");
  EXPECT_ERROR((x.data<float>()), "the CPU cannot read this float32[2] tensor");
}

TEST_F(SecondBackend, RefusesAnOutputInTheWrongMemory) {
  const Model model = make_model(import_onnx(path_), {}, remote_backend());
  Tensors outputs{zeros({1, kClasses})};
  EXPECT_ERROR((model.run({ones({1, kFeatures})}, outputs)), "expected a tensor on remote");
}

}  // namespace
}  // namespace ebb
