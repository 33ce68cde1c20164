#include "language/training/head_loss.h"

#include "core/check.h"
#include "ebb/autograd.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/reduction.h"
#include "graph/rewrite.h"
#include "language/adapter/projection.h"
#include "ops/elementwise/binary.h"
#include "ops/elementwise/unary.h"
#include "ops/indexing/indexing.h"
#include "ops/movement/copy.h"
#include "ops/movement/view.h"
#include "ops/products/blocks.h"
#include "ops/products/products.h"

namespace ebb::language {
namespace {

/// Logits, and the derivative of any tanh in them.
struct Logits {
  Logits(const Head& head, const Tensor& product, const Tensor& bias) {
    const Tensor z = (bias ? product + bias : product) * head.inner;
    const Tensor squashed = head.is_capped ? tanh(z) : z;
    values = squashed * head.outer;
    if (head.is_capped) slopes = 1 - square(squashed);
  }

  Tensor times_slopes(const Tensor& x) const { return slopes ? x * slopes : x; }

  Tensor values, slopes;
};

}  // namespace

Head Head::before(const Tensor& logits) {
  Head head;
  const Node* node = producer(logits);
  for (size_t onward = 0; node; node = producer(node->inputs[onward])) {
    const Tensors& in = node->inputs;
    onward = in.size() == 2 && is_constant(in[0]) ? 1 : 0;
    if (node->is(kReshape) || node->is(kCopy) || node->is(kProjection)) continue;
    if (head.matrix.bias) break;
    if (node->is(kIndexSelect) && axis_of(node->attrs) == 0 && onward == 0 && !head.chosen) {
      head.chosen = in[1];
      continue;
    }
    const std::optional<double> number = in.size() == 2 ? scalar_value(in[1 - onward]) : std::nullopt;
    if (number && (node->is(kMul) || (node->is(kDiv) && onward == 0))) {
      (head.is_capped ? head.inner : head.outer) *= node->is(kMul) ? *number : 1 / *number;
    } else if (node->is(kTanh) && !head.is_capped) {
      head.is_capped = true;
    } else if (node->is(kAdd) && is_constant(in[1 - onward]) &&
               without_ones(in[1 - onward].shape()) == Shape{logits.extent(-1)}) {
      head.matrix.bias = in[1 - onward];
    } else {
      break;
    }
  }
  const bool is_product = node && (node->is(kBlockLinear) || node->is(kMatmul) || node->is(kLinear));
  require(is_product && is_constant(node->inputs[1]) && node->inputs[1].rank() == 2 &&
              node->outputs[0].extent(-1) == logits.extent(-1) &&
              !(node->is(kLinear) && node->inputs[2] && head.matrix.bias),
          "its logits must come from one linear layer, with at most a scale and a soft cap after it");
  head.x = node->inputs[0];
  head.matrix.stored = node->inputs[1];
  head.matrix.depth = head.x.size(-1);
  head.is_transposed = node->is(kMatmul);
  if (node->is(kBlockLinear)) head.matrix.type = node->attrs.as<BlockAttrs>().type;
  if (node->is(kLinear) && node->inputs[2]) head.matrix.bias = node->inputs[2];
  return head;
}

// The gradient of log(sum(exp(logits))) is the mean of the rows of W under the softmax. Both are summed as
// attention sums its values: relative to the largest logit so far, and scaled down when a larger one comes.
HeadLoss head_loss(const Head& head, const Tensor& labels, const Tensor& weight) {
  constexpr int64_t kChunk = 2048;
  const NoGrad no_grad;
  Matrix matrix = head.matrix;
  if (head.is_transposed) matrix.stored = swapped(matrix.stored);
  if (matrix.bias) matrix.bias = flatten(matrix.bias);
  const Tensor x = reshape(head.x, {labels.extent(0), matrix.depth});

  Tensor top, total, rows_total;
  for (int64_t first = 0; first < matrix.stored.size(0); first += kChunk) {
    const int64_t count = std::min(kChunk, matrix.stored.size(0) - first);
    const Tensor stored = narrow(matrix.stored, 0, first, count);
    const Logits logits(head, matrix.type ? block_linear(x, stored, matrix.type, false) : linear(x, stored),
                        matrix.bias ? narrow(matrix.bias, 0, first, count) : Tensor());
    const Tensor earlier = std::exchange(top, amax(logits.values, {1}, true));
    if (earlier) top = maximum(top, earlier);
    const Tensor powers = exp(logits.values - top);
    const Tensor fading = earlier ? exp(earlier - top) : Tensor();
    const auto add_to = [&](Tensor& so_far, const Tensor& part) {
      so_far = fading ? part + so_far * fading : part;
    };
    add_to(total, sum(powers, {1}, true));
    add_to(rows_total, matmul(logits.times_slopes(powers),
                              matrix.type ? dequantize_blocks(stored, matrix.type, matrix.depth) : stored));
  }

  const Tensor own_rows = matrix.rows(labels);
  const Logits own(head, sum(x * own_rows, {1}, true),
                   matrix.bias ? unsqueeze(index_select(matrix.bias, 0, labels), 1) : Tensor());
  // The label's logit is rounded in two ways, which could take a loss of nearly zero below it.
  const Tensor losses = relu(log(total) + (top - own.values));
  const Tensor gradient =
      (rows_total / total - own.times_slopes(own_rows)) * (weight * (head.inner * head.outer));
  return {sum(losses) * weight, reshape(gradient, head.x.shape())};
}

}  // namespace ebb::language
