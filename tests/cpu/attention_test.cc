#include "cpu/attention/attention.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "room.h"

namespace ebb::kernels {
namespace {

// [heads, rows, columns], with exactly its own elements, so that a sanitizer sees a stray access.
template <class T>
struct Stack {
  Stack(int64_t heads, int64_t rows, int64_t columns, bool is_transposed = false)
      : elements(heads * rows * columns),
        view{elements.data(), 0, rows * columns, is_transposed ? 1 : columns, is_transposed ? rows : 1} {}

  T& operator()(int64_t head, int64_t row, int64_t column) const {
    return view.row(0, head, row)[column * view.column_stride];
  }
  Heads<const T> input() const {
    return {view.data, 0, view.head_stride, view.row_stride, view.column_stride};
  }

  std::vector<T> elements;
  Heads<T> view;
};

void with_exact_scratch(int64_t bytes, const auto& run) {
  constexpr int64_t kGuard = 4096;
  Room room(bytes + kGuard);
  run(room.data());
  EXPECT_EQ(std::count(room.data() + bytes, room.data() + bytes + kGuard, std::byte{0xFF}), kGuard);
}

void expect_near(const Stack<float>& found, const Stack<double>& expected, const char* name) {
  for (size_t i = 0; i < found.elements.size(); ++i)
    ASSERT_NEAR(found.elements[i], expected.elements[i], 1e-4 * (1 + std::abs(expected.elements[i])))
        << name << i;
}

class AttentionKernelTest : public testing::TestWithParam<int> {
 protected:
  int64_t pick(std::initializer_list<int64_t> options) { return options.begin()[random_() % options.size()]; }

  Stack<float> noise(int64_t heads, int64_t rows, int64_t columns) {
    Stack<float> stack(heads, rows, columns, pick({0, 0, 1}) == 1);
    for (float& x : stack.elements) x = std::uniform_real_distribution<float>(-1, 1)(random_);
    return stack;
  }

 private:
  std::mt19937 random_{static_cast<unsigned>(GetParam())};
};

TEST_P(AttentionKernelTest, ResultsAndGradientsFollowTheFormula) {
  const int64_t heads = pick({1, 3}), queries = pick({1, 3, 5, 16, 20, 49, 100}), keys = pick({1, 7, 33, 70});
  const int64_t depth = pick({1, 5, 8, 15, 40}), value_depth = pick({1, 6, 15, 16, 37, 200});
  const Stack<float> query = noise(heads, queries, depth), key = noise(1, keys, depth);
  const Stack<float> value = noise(1, keys, value_depth), incoming = noise(heads, queries, value_depth);
  Stack<float> bias = noise(heads, queries, keys);
  Stack<uint8_t> keep(heads, queries, keys);
  for (uint8_t& flag : keep.elements) flag = pick({0, 1, 1});
  for (int64_t i = 0; i < heads * queries; ++i) keep.elements[i * keys] = 1;
  bias.view.row_stride *= pick({0, 1});
  keep.view.row_stride *= pick({0, 1});
  const bool has_bias = pick({0, 1}) == 1, has_keep = pick({0, 0, 1}) == 1, causal = pick({0, 0, 1}) == 1;
  const float scale = 0.5F * static_cast<float>(pick({1, 2, 3}));
  Attention p{1, heads, queries, keys, depth, value_depth, heads, query.input(), key.input(), value.input()};
  if (has_bias) p.bias = bias.input();
  if (has_keep) p.keep = keep.input();
  p.settings = {.scale = scale, .fill = -1e9F, .causal = causal};

  const Stack<double> result(heads, queries, value_depth), of_query(heads, queries, depth);
  const Stack<double> of_key(1, keys, depth), of_value(1, keys, value_depth), of_bias(heads, queries, keys);
  for (int64_t h = 0; h < heads; ++h) {
    for (int64_t i = 0; i < queries; ++i) {
      std::vector<double> weights(keys), of_weights(keys);
      for (int64_t j = 0; j < keys; ++j) {
        double score = has_bias ? bias(h, i, j) : 0;
        for (int64_t k = 0; k < depth; ++k) score += double{scale} * query(h, i, k) * key(0, j, k);
        weights[j] = (causal && j > i) || (has_keep && !keep(h, i, j)) ? 0 : std::exp(score);
        for (int64_t k = 0; k < value_depth; ++k) of_weights[j] += double{incoming(h, i, k)} * value(0, j, k);
      }
      const double total = std::reduce(weights.begin(), weights.end());
      const double mean =
          std::transform_reduce(weights.begin(), weights.end(), of_weights.begin(), 0.0) / total;
      for (int64_t j = 0; j < keys; ++j) {
        const double weight = weights[j] / total, of_score = weight * (of_weights[j] - mean);
        of_bias(h, i, j) = of_score;
        for (int64_t k = 0; k < value_depth; ++k) {
          result(h, i, k) += weight * value(0, j, k);
          of_value(0, j, k) += weight * incoming(h, i, k);
        }
        for (int64_t k = 0; k < depth; ++k) {
          of_query(h, i, k) += scale * of_score * key(0, j, k);
          of_key(0, j, k) += scale * of_score * query(h, i, k);
        }
      }
    }
  }

  const Stack<float> found(heads, queries, value_depth), first_rows(heads, queries, value_depth);
  with_exact_scratch(attention_scratch_bytes(p), [&](std::byte* scratch) { attend(p, found.view, scratch); });
  expect_near(found, result, "result ");

  Attention few = p;
  few.queries = std::min(queries, pick({1, 2, 4}));
  with_exact_scratch(attention_scratch_bytes(few),
                     [&](std::byte* scratch) { attend(few, first_rows.view, scratch); });
  for (int64_t h = 0; h < heads; ++h)
    EXPECT_TRUE(
        std::equal(found.view.row(0, h, 0), found.view.row(0, h, few.queries), first_rows.view.row(0, h, 0)));

  const Stack<float> queries_found(heads, queries, depth), keys_found(1, keys, depth);
  const Stack<float> values_found(1, keys, value_depth), bias_found(heads, queries, keys);
  AttentionGradients gradients{incoming.input(), queries_found.view, keys_found.view, values_found.view};
  if (has_bias) gradients.bias = bias_found.view;
  with_exact_scratch(attention_backward_scratch_bytes(p),
                     [&](std::byte* scratch) { attend_backward(p, gradients, scratch); });
  expect_near(queries_found, of_query, "query ");
  expect_near(keys_found, of_key, "key ");
  expect_near(values_found, of_value, "value ");
  if (has_bias) expect_near(bias_found, of_bias, "bias ");
}

INSTANTIATE_TEST_SUITE_P(Seeds, AttentionKernelTest, testing::Range(0, 150));

}  // namespace
}  // namespace ebb::kernels
