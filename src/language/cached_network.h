#pragma once

#include <functional>

#include "language/cache.h"
#include "language/network.h"

namespace ebb::language {

/// A graph that computes a step with `cached_attention`. Its inputs are the int64 ids [rows], their places
/// [rows, 2], the indices of the wanted rows [wanted], and then any *extras*, which have a row for each
/// token. Its output is the float32 logits [wanted, vocabulary].
struct CachedStep {
  Graph graph;
  std::unique_ptr<KeyValueCache> cache;
  /// Fills one row of each extra.
  std::function<void(TensorList extras, int64_t row, int64_t position, bool is_long)> write_extras;
  /// Set if a row's result depends on the other rows, so that each must have a step to itself.
  bool mixes_rows = false;
  /// Set if it has no cache, so that its rows must be one whole text. Only training takes such a step.
  bool is_one_text = false;
};

/// Takes the vocabulary and the most feeds and tokens of `info` from the step.
std::unique_ptr<Network> make_cached_network(CachedStep step, NetworkInfo info,
                                             const LanguageOptions& options);

/// For training: the step of the model that `load_language_model` would load, with its projections marked.
CachedStep open_marked_step(const std::string& path, const LanguageOptions& options, NetworkInfo& info);

}  // namespace ebb::language
