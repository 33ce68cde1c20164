#pragma once

#include "ops/operator.h"

namespace ebb {

/// The kernel adds a dot product's terms one after another, so its error grows with their number.
inline constexpr int64_t kMostGatheredDepth = 512;

struct GatheredProductAttrs {
  bool is_skewed;  ///< Whether the index counts up by one, and query i takes i from it.

  bool operator==(const GatheredProductAttrs&) const = default;
};

/// result[..., i, j] = dot(queries[..., i, :], table[..., index[..., i, j], :]), as attention scores a query
/// against the embedding of its distance from a key. Inputs: queries, table and index, of two to four axes.
/// The last two broadcast to the queries. Made by a pass, so it has no gradient.
extern const Operator kGatheredProduct;

}  // namespace ebb
