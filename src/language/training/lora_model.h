#pragma once

#include "language/cached_network.h"
#include "language/training/passes.h"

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
/// some examples forward and backward together.
class LoraModel {
 public:
  /// Reads no weight of the model.
  LoraModel(const std::string& path, const LoraOptions& options);
  LoraModel(const LoraModel&) = delete;

  const NetworkInfo& info() const { return info_; }
  Passes& passes() const { return *passes_; }
  /// Whether a pass may have several examples.
  bool packs() const { return packs_; }
  /// Whether a pass goes through its example a token at a time.
  bool takes_single_tokens() const { return takes_single_tokens_; }
  /// Numbered as for ReceiveGradient, and named as in an adapter's file.
  const NamedTensors& parameters() const { return parameters_; }

  /// Calls Passes::load, and gives the parameters their first values. Returns false if the weights have shown
  /// that the model needs other passes. Those are then in place, and it must be called again.
  bool load(int64_t bytes, int64_t most_bytes);

  /// The inputs of a pass, whose mean loss over its labels is multiplied by `weight`. Any thread may call it.
  Tensors batch_of(std::span<const Example> examples, double weight) const;
  int64_t batch_bytes(int64_t rows) const;

  /// `base` names the model for PEFT.
  void write(const std::string& folder, const std::string& base) const;

 private:
  void take_whole_texts();
  bool take_single_tokens();
  void choose_parts(const Graph& step);
  std::vector<Type> batch_types(int64_t rows, int64_t labels) const;
  bool is_causal();

  const std::string path_;
  const LoraOptions options_;
  NetworkInfo info_;
  std::vector<Type> extras_;  ///< With the symbol for rows.
  decltype(CachedStep::write_extras) write_extras_;
  bool packs_ = false;
  bool takes_single_tokens_ = false;
  std::vector<LowRank> parts_;
  bool covers_all_ = true;  ///< Whether every projection of every layer has a part.
  NamedTensors parameters_;
  std::unique_ptr<Passes> passes_;
};

}  // namespace ebb::language
