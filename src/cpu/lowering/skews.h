#pragma once

#include <optional>

#include "core/sizes/symbolic.h"
#include "graph/graph.h"

namespace ebb {

/// Compares sizes in the runs in which some shape has elements. An exporter's pads, reshapes and slices have
/// special cases for a length of zero, and their sizes only simplify without it.
class UnlessEmpty {
 public:
  explicit UnlessEmpty(const Shape& shape);

  bool equal(const Dim& a, const Dim& b) const { return simplified(a) == simplified(b); }
  bool at_most(const Dim& a, const Dim& b) const { return known_less_equal(simplified(a), simplified(b)); }

 private:
  Dim simplified(const Dim& dim) const { return substitute(dim, positive_); }

  Bindings positive_;
};

/// Matrices whose rows have each been moved one place further than the last, by padding them and cutting them
/// to another length. That turns distances into positions, or back:
/// result[..., i, j] is source[..., i, start + j + slope * i], wherever the source has such a column.
struct Skew {
  Tensor source;
  Dim start;
  int64_t slope;  ///< 1 or -1.
  Dim zeros;      ///< So many columns on each side of the source's are read as zeros.
  UnlessEmpty sizes;
};

/// How x is a skew, if it is one, and nothing else uses the steps on the way.
std::optional<Skew> skew_behind(const Tensor& x);

}  // namespace ebb
