#include <gmock/gmock.h>

#include "ebb/ebb.h"

namespace ebb {
namespace {

using testing::ElementsAre;

Tensor leaf(const std::vector<double>& values) { return Tensor::of(values).requires_grad_(); }

TEST(Autograd, FollowsWritesThroughViews) {
  const Tensor x = leaf({1, 2, 3});
  const Tensor y = x * 2;
  mul_(narrow(y, 0, 1, 2), select(x, 0, 0));
  sum(y).backward();
  EXPECT_THAT(x.grad().to_vector<double>(), ElementsAre(12, 2, 2));
}

TEST(Autograd, CustomFunctionInsideCheckpoint) {
  const autograd::Function cube{
      .name = "cube",
      .forward =
          [](autograd::Context& context, TensorList in) {
            context.saved = {in[0]};
            return Tensors{in[0] * in[0] * in[0]};
          },
      .backward = [](const autograd::Context& context,
                     TensorList gradients) { return Tensors{3 * square(context.saved[0]) * gradients[0]}; }};
  const Tensor x = leaf({1, 2});
  EXPECT_THAT(autograd::grad({sum(checkpoint(cube, {x})[0])}, {x})[0].to_vector<double>(),
              ElementsAre(3, 12));
}

TEST(Func, GivesPerSampleGradients) {
  const auto gradient = [](TensorList sample) {
    const auto loss = [&](TensorList weight) { return Tensors{square(sum(weight[0] * sample[0]))}; };
    return func::grad(loss, {Tensor::of<double>({1, 1})}).gradients;
  };
  const Tensor gradients = func::vmap(gradient, {Tensor::of<double>({1, 2, 3, 4}, {2, 2})})[0];
  EXPECT_THAT(gradients.to_vector<double>(), ElementsAre(6, 12, 42, 56));
}

struct Gated : nn::Module {
  Tensors forward_all(TensorList in) override { return {dropout(tanh(in[0]), 0.25) * in[1]}; }
};

nn::ReversibleSequence make_sequence(ReversibleOptions::Memory memory) {
  manual_seed(0);
  std::vector<nn::ReversibleBlock> blocks;
  for (int i = 0; i < 20; ++i) {
    blocks.emplace_back(std::make_shared<Gated>(), std::make_shared<nn::Linear>(nn::Linear({3, 3})));
  }
  return nn::ReversibleSequence(blocks, {.split_dim = 0, .memory = memory});
}

TEST(Reversible, ReversingGivesTheBitsOfStoring) {
  const auto gradients = [](ReversibleOptions::Memory memory) {
    nn::ReversibleSequence net = make_sequence(memory);
    Tensors variables = net.parameters();
    variables.push_back(randn({3}).requires_grad_());
    Tensors found = autograd::grad({norm(net.call({randn({4, 3}), variables.back()})[0])}, variables);
    for (Tensor& gradient : found) gradient = flatten(gradient);
    return cat(found).to_vector<float>();
  };
  const std::vector<float> reversed = gradients(ReversibleOptions::Memory::kReverse);
  EXPECT_NE(reversed.back(), 0);
  EXPECT_EQ(reversed, gradients(ReversibleOptions::Memory::kStore));
}

TEST(Reversible, StepsInsideBackward) {
  nn::ReversibleSequence net = make_sequence(ReversibleOptions::Memory::kReverse);
  const Tensor first = net.parameters()[0];
  const std::vector<float> before = first.to_vector<float>();
  net.step_in_backward([](const Tensor& parameter) { sub_(parameter, 0.1 * parameter.grad()); });
  norm(net.call({randn({4, 3}), ones({3})})[0]).backward();
  EXPECT_NE(first.to_vector<float>(), before);
  EXPECT_FALSE(first.grad());
}

TEST(Reversible, InverseUndoesCouplings) {
  nn::ReversibleBlock block(std::make_shared<nn::Linear>(nn::Linear({3, 6})),
                            std::make_shared<nn::Linear>(nn::Linear({3, 3})), {}, affine_coupling(),
                            momentum_coupling());
  const Tensor x = randn({5, 6});
  EXPECT_LT(norm(block.inverse(block(x)) - x).item<double>(), 1e-4);
}

}  // namespace
}  // namespace ebb
