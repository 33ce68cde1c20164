#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>
#include <stdexcept>

#include "capi/onnx_writer.h"

// Small models, requests to them through the C API, and their right answers from plain loops.
namespace ebb::testbed {

using Handle = std::unique_ptr<ebb_model, void (*)(ebb_model*)>;

inline Handle load(const std::string& file, ebb_load_options options = {}) {
  options.size = sizeof options;
  ebb_model* model = nullptr;
  if (ebb_load_bytes(file.data(), file.size(), &options, &model) != EBB_OK)
    throw std::runtime_error(ebb_last_error());
  return {model, ebb_unload};
}

template <class T>
ebb_tensor tensor(std::vector<T>& elements, const std::vector<int64_t>& shape = {}) {
  ebb_tensor x{elements.data(), elements.size() * sizeof(T), sizeof(T) == 4 ? EBB_FLOAT32 : EBB_INT64,
               static_cast<int32_t>(shape.size())};
  std::copy(shape.begin(), shape.end(), x.shape);
  return x;
}

inline std::vector<int64_t> shape_of(const ebb_tensor& x) { return {x.shape, x.shape + x.rank}; }

inline std::vector<float> noise(size_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-0.5, 0.5)(random);
  return values;
}

/// scores = softmax((mean(relu(conv(image))) + table[user]) @ head)
struct Ranker {
  static constexpr int64_t kIn = 8, kHidden = 16, kUsers = 100, kScores = 80;

  explicit Ranker(uint64_t seed = 0)
      : filter(noise(kHidden * kIn * 9, seed)),
        table(noise(kUsers * kHidden, seed + 1)),
        head(noise(kHidden * kScores, seed + 2)) {}

  std::string file() const {
    return OnnxWriter()
        .input("image", EBB_FLOAT32, {"batch", "8", "height", "width"})
        .input("user", EBB_INT64, {"batch"})
        .weight("filter", {kHidden, kIn, 3, 3}, filter)
        .weight("table", {kUsers, kHidden}, table)
        .weight("head", {kHidden, kScores}, head)
        .node("Conv", {"image", "filter"}, "a", OnnxWriter::attribute("pads", {1, 1, 1, 1}))
        .node("Relu", {"a"}, "b")
        .node("GlobalAveragePool", {"b"}, "c")
        .node("Flatten", {"c"}, "d")
        .node("Gather", {"table", "user"}, "e")
        .node("Add", {"d", "e"}, "f")
        .node("MatMul", {"f", "head"}, "g")
        .node("Softmax", {"g"}, "scores")
        .output("scores")
        .as_model("ranker");
  }

  std::vector<double> scores(const float* image, int64_t height, int64_t width, int64_t user) const {
    std::vector<double> result(kScores);
    for (int64_t hidden = 0; hidden < kHidden; ++hidden) {
      double total = 0;
      for (int64_t pixel = 0; pixel < height * width; ++pixel) {
        const int64_t row = pixel / width, column = pixel % width;
        double sum = 0;
        for (int64_t tap = 0; tap < 9; ++tap) {
          const int64_t y = row + tap / 3 - 1, x = column + tap % 3 - 1;
          if (y < 0 || y >= height || x < 0 || x >= width) continue;
          for (int64_t in = 0; in < kIn; ++in)
            sum += double{image[(in * height + y) * width + x]} * filter[(hidden * kIn + in) * 9 + tap];
        }
        total += std::max(sum, 0.0);
      }
      const double feature = total / static_cast<double>(height * width) + table[user * kHidden + hidden];
      for (int64_t i = 0; i < kScores; ++i) result[i] += feature * head[hidden * kScores + i];
    }
    double total = 0;
    for (double& score : result) total += score = std::exp(score);
    for (double& score : result) score /= total;
    return result;
  }

  std::vector<float> filter, table, head;
};

/// The buffers of one run of a Ranker.
struct Request {
  Request(int64_t batch, int64_t height, int64_t width, uint64_t seed = 7)
      : image(noise(batch * Ranker::kIn * height * width, seed)),
        users(batch),
        scores(batch * Ranker::kScores),
        inputs{tensor(image, {batch, Ranker::kIn, height, width}), tensor(users, {batch})},
        output(tensor(scores)) {
    for (int64_t i = 0; i < batch; ++i) users[i] = static_cast<int64_t>((seed + 31 * i) % Ranker::kUsers);
  }
  Request(const Request&) = delete;

  ebb_status run(const ebb_model* model, const ebb_cancel_flag* cancel = nullptr) {
    std::fill(scores.begin(), scores.end(), NAN);
    const ebb_run_options options{sizeof options, cancel};
    return ebb_run(model, inputs, 2, &output, 1, &options);
  }

  bool is_right(const Ranker& ranker) const {
    if (shape_of(output) != std::vector<int64_t>{std::ssize(users), Ranker::kScores}) return false;
    const int64_t height = inputs[0].shape[2], width = inputs[0].shape[3];
    const float* found = scores.data();
    for (size_t i = 0; i < users.size(); ++i) {
      for (const double score :
           ranker.scores(&image[i * Ranker::kIn * height * width], height, width, users[i])) {
        if (!(std::abs(*found++ - score) <= 2e-5 * score)) return false;
      }
    }
    return true;
  }

  std::vector<float> image;
  std::vector<int64_t> users;
  std::vector<float> scores;
  ebb_tensor inputs[2];
  ebb_tensor output;
};

/// From x[n] to `places`[1,count], where x is positive, and `squares`[n].
inline std::string finder_file() {
  return OnnxWriter()
      .input("x", EBB_FLOAT32, {"n"})
      .node("Relu", {"x"}, "positive")
      .node("NonZero", {"positive"}, "places")
      .node("Mul", {"x", "x"}, "squares")
      .output("places")
      .output("squares")
      .as_model("finder");
}

/// The buffers of one run of the finder.
struct Search {
  explicit Search(int64_t length, uint64_t seed = 7)
      : x(noise(length, seed)),
        squares(length),
        places(length),
        input(tensor(x, {length})),
        outputs{tensor(places), tensor(squares)} {}
  Search(const Search&) = delete;

  ebb_status run(const ebb_model* model) {
    std::fill(places.begin(), places.end(), -1);
    std::fill(squares.begin(), squares.end(), NAN);
    return ebb_run(model, &input, 1, outputs, 2, nullptr);
  }

  bool is_right() const {
    int64_t count = 0;
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      if (squares[i] != x[i] * x[i] || (x[i] > 0 && places[count++] != i)) return false;
    }
    return shape_of(outputs[0]) == std::vector<int64_t>{1, count} && shape_of(outputs[1]) == shape_of(input);
  }

  std::vector<float> x, squares;
  std::vector<int64_t> places;
  ebb_tensor input;
  ebb_tensor outputs[2];
};

/// Adds 1 to x[1] in a loop of `trips` turns.
inline std::string counter_file() {
  OnnxWriter body;
  body.input("turn", EBB_INT64, {}).input("go", EBB_BOOL, {}).input("before", EBB_FLOAT32, {"1"});
  body.node("Identity", {"go"}, "go_on").node("Add", {"before", "one"}, "after");
  body.output("go_on").output("after");
  return OnnxWriter()
      .input("trips", EBB_INT64, {})
      .input("x", EBB_FLOAT32, {"1"})
      .weight("one", {1}, {1})
      .node("Loop", {"trips", "", "x"}, "y", body.as_attribute("body"))
      .output("y")
      .as_model("counter");
}

/// Runs the counter from zero.
inline ebb_status count(const ebb_model* model, int64_t trips, float& result,
                        const ebb_cancel_flag* cancel = nullptr) {
  float zero = 0;
  const ebb_tensor inputs[] = {{&trips, sizeof trips, EBB_INT64}, {&zero, sizeof zero, EBB_FLOAT32, 1, {1}}};
  ebb_tensor output{&result, sizeof result, EBB_FLOAT32};
  const ebb_run_options options{sizeof options, cancel};
  return ebb_run(model, inputs, 2, &output, 1, &options);
}

}  // namespace ebb::testbed
