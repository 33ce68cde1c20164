#include "ebb/nn/functional.h"

#include "core/check.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/embedding.h"
#include "ebb/ops/random.h"
#include "ebb/ops/reduction.h"
#include "ebb/ops/view.h"
#include "ops/device.h"
#include "ops/eager_layout.h"
#include "ops/movement/creation.h"
#include "ops/rules.h"

namespace ebb::nn::functional {

Tensor hardtanh(const Tensor& x, double min_val, double max_val) {
  require(min_val <= max_val, "hardtanh: expected min_val <= max_val, found {} and {}", min_val, max_val);
  if (is_floating(x.dtype())) return laid_out_like(clamp(x, min_val, max_val), x);
  require(is_integer(x.dtype()), "hardtanh: expected numbers, found {}", x.dtype());
  const auto whole = [](double bound) { return scalar_tensor(bound, DType::kInt64).item<int64_t>(); };
  return clamp(x, whole(min_val), whole(max_val));
}

Tensor relu6(const Tensor& x) { return hardtanh(x, 0, 6); }

Tensor embedding(const Tensor& ids, const Tensor& weight, std::optional<int64_t> padding_idx, bool sparse) {
  return ebb::embedding(ids, weight, {padding_idx, sparse});
}

Tensor dropout2d(const Tensor& x, double p, bool training) {
  require(x.rank() >= 2, "dropout2d: expected a batch and channels, found {}", x.shape());
  if (!training || p == 0) return dropout(x, p, false);
  const Shape channels = x.shape().slice(0, 2).followed_by(Shape(static_cast<size_t>(x.rank() - 2), 1));
  const OnDeviceOf beside(x);
  return x * dropout(ones(channels, x.dtype()), p);
}

Tensor normalize(const Tensor& x, double p, int64_t dim, double eps) {
  return x / clamp(norm(x, p, {dim}, true), eps);
}

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, int64_t dim, double eps) {
  const Shape shape = broadcast_shapes("cosine_similarity", x1.shape(), x2.shape());
  return sum(normalize(expand(x1, shape), 2, dim, eps) * normalize(expand(x2, shape), 2, dim, eps), {dim});
}

}  // namespace ebb::nn::functional
