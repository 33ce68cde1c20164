#pragma once

#include "language/cached_network.h"
#include "language/training/loss_graph.h"
#include "language/training/recomputation.h"
#include "runtime/plan/weights.h"

namespace ebb::language {

/// A text to learn from.
struct Example {
  Tokens ids;
  /// For each token, whether the model should learn to predict it. Never for the first, and always for the
  /// last.
  std::vector<bool> is_label;

  /// The last token is only predicted, and never read.
  int64_t rows() const { return std::ssize(ids) - 1; }
};

struct LoraOptions {
  int64_t rank = 0;             ///< May be 0 if there is an adapter.
  std::optional<double> alpha;  ///< By default twice the rank.
  std::string adapter;          ///< A folder to start from, whose modules are then the ones that learn.
  uint64_t seed = 0;
};

/// A language model whose own weights stay as they are stored, with an adapter that learns. A *pass* takes
/// some examples forward and backward together. Its plan serves the `thread_count()` that it is made under.
class LoraModel {
 public:
  /// Reads no weight of the model.
  LoraModel(const std::string& path, const LoraOptions& options);
  LoraModel(const LoraModel&) = delete;

  const NetworkInfo& info() const { return info_; }
  const Graph& graph() const { return graph_; }
  const Weights& weights() const { return weights_; }
  /// Whether a pass may have several examples.
  bool packs() const { return packs_; }
  /// Numbered as for ReceiveGradient, and named as in an adapter's file.
  const NamedTensors& parameters() const { return parameters_; }

  /// The arena in which no pass of up to so many rows computes anything twice, and the smallest that serves
  /// all such passes.
  int64_t ample_arena(int64_t rows) const { return arena_for(rows, 0); }
  int64_t least_arena(int64_t rows) const { return arena_for(rows, recomputation_.highest_level()); }
  /// The plan that repeats least within an arena of `bytes`. `labels` counts the rows that have one.
  Plan plan_within(int64_t bytes, int64_t rows, int64_t labels);

  /// Reads the model's weights, gives the parameters their first values, and takes an arena.
  void load(int64_t arena_bytes);

  /// The inputs of a pass, whose mean loss over its labels is multiplied by `weight`. Any thread may call it.
  Tensors batch_of(std::span<const Example> examples, double weight) const;
  int64_t batch_bytes(int64_t rows) const;

  /// Both return the weighted loss.
  Tensor train_on(TensorList batch, const ReceiveGradient& receive);
  Tensor score(TensorList batch);

  /// `base` names the model for PEFT.
  void write(const std::string& folder, const std::string& base) const;

 private:
  Graph trace(const std::string& path);
  void choose_parts(const Graph& step);
  std::vector<Type> batch_types(int64_t rows, int64_t labels) const;
  Plan plan(std::vector<const Node*> nodes, int64_t rows, int64_t labels) const;
  int64_t arena_for(int64_t rows, int64_t level) const;
  void require_causal();
  Tensor run(const Plan& plan, TensorList batch) const;

  const LoraOptions options_;
  NetworkInfo info_;
  decltype(CachedStep::write_extras) write_extras_;
  bool packs_ = true;
  std::vector<LowRank> parts_;
  bool covers_all_ = true;  ///< Whether every projection of every layer has a part.
  NamedTensors parameters_;
  const ReceiveGradient* receive_ = nullptr;  ///< Of the pass in progress.
  Graph graph_;
  Weights weights_{graph_, cpu_backend()};
  const Recomputation recomputation_{graph_};
  /// By an arena's bytes and a number of rows: the lowest level of recomputation that fits.
  std::map<std::pair<int64_t, int64_t>, int64_t> levels_;
  std::shared_ptr<detail::Storage> arena_;
};

}  // namespace ebb::language
