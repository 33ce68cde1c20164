// learn.py in C++. Usage: example_learn_digits MODEL.onnx DATA.npz, with the data that learn.py writes.

#include <ebb/autograd.h>
#include <ebb/compile.h>
#include <ebb/nn.h>
#include <ebb/numpy.h>
#include <ebb/ops/indexing.h>
#include <ebb/ops/movement.h>
#include <ebb/ops/random.h>
#include <ebb/ops/reduction.h>
#include <ebb/ops/view.h>
#include <ebb/optim.h>

#include <cstdio>

namespace {

using ebb::Tensor;
namespace nn = ebb::nn;

constexpr int kEpochs = 10;

void learn(const Tensor& images, const Tensor& labels, const char* model_path) {
  const int64_t held_out = labels.size(0) / 5;
  nn::Sequential network(nn::Conv2d({.in_channels = 1, .out_channels = 16, .kernel_size = 3, .padding = 1}),
                         nn::BatchNorm2d({16}), nn::ReLU(),
                         nn::Conv2d({.in_channels = 16, .out_channels = 32, .kernel_size = 3, .padding = 1}),
                         nn::BatchNorm2d({32}), nn::ReLU(), nn::MaxPool2d({.kernel_size = 2}), nn::Flatten(),
                         nn::Linear({512, 10}));

  ebb::optim::AdamW optimizer(network.parameters(), {.lr = 3e-3});
  ebb::optim::LRScheduler schedule(optimizer, ebb::optim::cosine_annealing_lr(kEpochs));
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    for (const Tensor& batch : split(held_out + ebb::randperm(labels.size(0) - held_out), 32)) {
      optimizer.zero_grad();
      nn::functional::cross_entropy(network(index_select(images, 0, batch)), index_select(labels, 0, batch))
          .backward();
      optimizer.step();
    }
    schedule.step();
  }

  const ebb::NoGrad no_grad;
  network.eval();
  const Tensor predictions = argmax(network(narrow(images, 0, 0, held_out)), 1);
  const Tensor correct = eq(predictions, narrow(labels, 0, 0, held_out));
  std::printf("held-out accuracy: %.1f%%\npredictions: ",
              100 * mean(to(correct, ebb::DType::kFloat32)).item<double>());
  for (const int digit : predictions.to_vector<int>()) std::printf("%d", digit);
  std::printf("\n");
  ebb::export_onnx(network, {images}, model_path,
                   {.input_names = {"image"}, .dynamic_axes = {{"image", {{0, "batch"}}}}});
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: %s MODEL.onnx DATA.npz\n", argv[0]);
    return 2;
  }
  try {
    const ebb::NamedTensors data = ebb::load_npz(argv[2]);
    learn(data.at(0).second, data.at(1).second, argv[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
