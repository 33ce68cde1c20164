#include "graph/passes/factors.h"

#include <cmath>

#include "ebb/error.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/view.h"
#include "graph/tracer.h"
#include "ops/execute.h"

namespace ebb {
namespace {

// Under factors between these, every weight from 1e-17 to 1e26 stays a normal float32.
constexpr double kLeastFactor = 1e-20;
constexpr double kLargestFactor = 1e12;

// A batch norm's scale takes five nodes, or a few more from half precision. The limit keeps passes linear.
constexpr int kMostNodes = 32;
constexpr int64_t kLongestVector = 1 << 18;

bool is_cheap(const Tensor& x) {
  const Shape& shape = x.shape();
  if (!shape.is_static()) return false;
  const int64_t count = x.numel();
  const bool is_vector = std::find(shape.begin(), shape.end(), count) != shape.end();
  return count <= (is_vector ? kLongestVector : kSmallConstant);
}

/// The elements of a constant. Undefined if they are not cheap to get.
Tensor compute(const Tensor& x, int& nodes_left) {
  if (!is_constant(x) || !is_cheap(x)) return {};
  if (x.has_data()) return x;
  const Node& node = *producer(x);
  if (--nodes_left < 0 || !std::all_of(node.outputs.begin(), node.outputs.end(), is_cheap)) return {};
  Tensors in;
  for (const Tensor& input : node.inputs) {
    in.push_back(input ? compute(input, nodes_left) : input);
    if (input && !in.back()) return {};
  }
  return execute_now(*node.op, in, node.attrs)[value_of(x)->index];
}

const void* identity(const Tensor& x) {
  return x.has_data() ? static_cast<const void*>(x.impl().storage.get()) : value_of(x);
}

}  // namespace

std::optional<Magnitudes> magnitudes_of(const Tensor& constant) try {
  int nodes_left = kMostNodes;
  const Tensor elements = compute(constant, nodes_left);
  if (!elements) return std::nullopt;
  Magnitudes found;
  for (const double value : elements.to_vector<double>()) {
    found.has_zero |= value == 0;
    if (value != 0) found.least = std::min(found.least, std::abs(value));
    found.most = std::max(found.most, std::isnan(value) ? INFINITY : std::abs(value));
  }
  return found;
} catch (const Error&) {
  return std::nullopt;  // Loading the weights meets the same fault, and names the node.
}

Tensor WeightScaler::scale(const Tensor& weights, const Tensor& factor, const Shape& weights_as,
                           const Shape& factor_as) {
  std::optional<Magnitudes> total = magnitudes_of(factor);
  if (!total) return {};
  if (const auto before = scaled_.find(identity(weights)); before != scaled_.end()) {
    total->least *= before->second.factor.least;
    total->most *= before->second.factor.most;
  }
  if (!(total->least > kLeastFactor && total->most < kLargestFactor)) return {};
  Tensor result = reshape(reshape(weights, weights_as) * reshape(factor, factor_as), weights.shape());
  scaled_[identity(result)] = {result, *total};
  return result;
}

}  // namespace ebb
