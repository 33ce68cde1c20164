#pragma once

#include <optional>

#include "ebb/nn/module.h"

#pragma GCC visibility push(default)

namespace ebb::nn {

struct Identity : Module {
  Tensor forward(const Tensor& x) override { return x; }
};

struct LinearOptions {
  int64_t in_features = 0;
  int64_t out_features = 0;
  bool bias = true;
};
struct Linear : Layer<LinearOptions> {
  explicit Linear(LinearOptions settings);
  void reset_parameters() override;
  Tensor forward(const Tensor& x) override;
};

struct EmbeddingOptions {
  int64_t num_embeddings = 0;
  int64_t embedding_dim = 0;
  std::optional<int64_t> padding_idx;  ///< A row that starts as zeros and gets no gradient.
  bool sparse = false;                 ///< Whether the gradient holds only the rows that were looked up.
};
struct Embedding : Layer<EmbeddingOptions> {
  explicit Embedding(EmbeddingOptions settings);
  void reset_parameters() override;
  Tensor forward(const Tensor& x) override;
};

struct DropoutOptions {
  double p = 0.5;
};
struct Dropout : Layer<DropoutOptions> {
  explicit Dropout(DropoutOptions settings = {});
  Tensor forward(const Tensor& x) override;
};
/// Drops whole channels.
struct Dropout2d : Dropout {
  using Dropout::Dropout;
  Tensor forward(const Tensor& x) override;
};

struct FlattenOptions {
  int64_t start_dim = 1;
  int64_t end_dim = -1;
};
struct Flatten : Layer<FlattenOptions> {
  using Layer::Layer;
  Tensor forward(const Tensor& x) override;
};

struct UnflattenOptions {
  int64_t dim = 0;
  PerAxis unflattened_size;
};
struct Unflatten : Layer<UnflattenOptions> {
  using Layer::Layer;
  Tensor forward(const Tensor& x) override;
};

struct LayerNormOptions {
  PerAxis normalized_shape;
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};
struct LayerNorm : Layer<LayerNormOptions> {
  explicit LayerNorm(LayerNormOptions settings);
  void reset_parameters() override;
  Tensor forward(const Tensor& x) override;
};

struct RMSNormOptions {
  PerAxis normalized_shape;
  std::optional<double> eps;  ///< By default, the precision of the arithmetic.
  bool elementwise_affine = true;
};
struct RMSNorm : Layer<RMSNormOptions> {
  explicit RMSNorm(RMSNormOptions settings);
  void reset_parameters() override;
  Tensor forward(const Tensor& x) override;
};

struct GroupNormOptions {
  int64_t num_groups = 1;
  int64_t num_channels = 0;
  double eps = 1e-5;
  bool affine = true;
};
struct GroupNorm : Layer<GroupNormOptions> {
  explicit GroupNorm(GroupNormOptions settings);
  void reset_parameters() override;
  Tensor forward(const Tensor& x) override;
};

struct BatchNormOptions {
  int64_t num_features = 0;
  double eps = 1e-5;
  std::optional<double> momentum = 0.1;  ///< Without one, the running statistics are plain averages.
  bool affine = true;
  bool track_running_stats = true;
};
class BatchNormBase : public Layer<BatchNormOptions> {
 public:
  void reset_parameters() override;
  Tensor forward(const Tensor& x) override;

 protected:
  BatchNormBase(int64_t axes, BatchNormOptions settings);

 private:
  int64_t axes_;
};
template <int64_t kAxes>
struct BatchNorm : BatchNormBase {
  explicit BatchNorm(BatchNormOptions settings) : BatchNormBase(kAxes, settings) {}
};
using BatchNorm1d = BatchNorm<1>;
using BatchNorm2d = BatchNorm<2>;
using BatchNorm3d = BatchNorm<3>;

}  // namespace ebb::nn

#pragma GCC visibility pop
