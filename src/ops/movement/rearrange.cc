// Rearrangements that are compositions of views, copies and masks.
//
// A trace records their copies too, so that a write reaches the right tensor. `simplify_views` drops them.

#include "ebb/ops/elementwise.h"
#include "ebb/ops/movement.h"
#include "ops/device.h"
#include "ops/eager_layout.h"
#include "ops/movement/copy.h"
#include "ops/movement/creation.h"
#include "ops/movement/view.h"
#include "ops/transform.h"

namespace ebb {
namespace {

// Keeps the elements for which `keeps(column - row, diagonal)` holds, and zeroes the others.
Tensor triangle(std::string_view op, const Tensor& x, const Dim& diagonal,
                Tensor (*keeps)(const Operand&, const Operand&)) {
  require(x.rank() >= 2, "{}: {} must have at least two axes", op, x.shape());
  const Dim& rows = x.extent(-2);
  const Dim& columns = x.extent(-1);
  const Dim offset = clamp_dim(diagonal, -rows, columns);
  const OnDeviceOf beside(x);
  const Tensor kept = keeps(arange(0, columns), unsqueeze(arange(offset, offset + rows), 1));
  return in_row_major(where(kept, x, scalar_tensor(0, x.dtype())));
}

}  // namespace

Tensor flip(const Tensor& x, IntList dims) {
  Tensor reversed = x;
  for (int64_t axis : wrap_axes("flip", dims, std::max<int64_t>(x.rank(), 1))) {
    if (x.rank() > 0) reversed = slice(reversed, axis, {}, {}, -1);
  }
  return laid_out_like(clone(reversed), x);
}

Tensor roll(const Tensor& x, IntList shifts, IntList dims) {
  if (dims.empty() && shifts.size() == 1) return reshape(roll(flatten(x), shifts, {0}), x.shape());
  require(shifts.size() == dims.size() && !dims.empty(), "roll: the shifts {} and the axes {} must pair up",
          shifts, dims);
  Tensor result = x;
  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t axis = wrap_axis("roll", dims[i], x.rank());
    const Dim& size = x.extent(axis);
    const Dim moved = shifts[i] % max_dim(size, 1);
    const Tensors parts = split_with_sizes(result, {size - moved, moved}, axis);
    result = cat({parts[1], parts[0]}, axis);
  }
  return result;
}

Tensor repeat(const Tensor& x, const Shape& repeats) {
  require(repeats.rank() >= x.rank(), "repeat: {} must have a count for each axis of {}", repeats, x.shape());
  const Shape sizes = Shape(repeats.rank() - x.rank(), 1).followed_by(x.shape());
  Shape spaced;
  Shape tiled;
  Shape result;
  for (int64_t axis = 0; axis < repeats.rank(); ++axis) {
    require(!known_less(repeats[axis], 0), "repeat: {} has a negative count", repeats);
    if (repeats[axis] != 1) {
      spaced.push_back(1);
      tiled.push_back(repeats[axis]);
    }
    spaced.push_back(sizes[axis]);
    tiled.push_back(sizes[axis]);
    result.push_back(repeats[axis] * sizes[axis]);
  }
  const Tensor tiles = expand(reshape(x, spaced), tiled);
  return reshape(apply(kCopy, {tiles}, CopyAttrs{x.dtype(), physical(tiles).has_data()}), result);
}

Tensor tril(const Tensor& x, const Dim& diagonal) { return triangle("tril", x, diagonal, le); }
Tensor triu(const Tensor& x, const Dim& diagonal) { return triangle("triu", x, diagonal, ge); }

}  // namespace ebb
