#pragma once

#include "core/sizes/symbolic.h"
#include "graph/graph.h"

// Takes work out of a loop's body. The body's inputs are the iteration's number, the carried values and the
// captures; its outputs are a condition, the carried values and the scanned ones. `outer` has the symbols
// that stay the same in all iterations.
namespace ebb {

/// Where each iteration multiplies one step of a captured series by weights, as a recurrent layer does with
/// its input, picks that step from the product of the whole series instead. That product can then be hoisted.
void multiply_series_at_once(Graph& body, size_t carried);

/// Moves the nodes that give the same in all iterations to a graph of their own, which takes the first
/// carried values and the captures. Its outputs become further inputs of the body. Nothing if no work would
/// be saved.
std::optional<Graph> hoist_invariants(Graph& body, size_t carried, const Bindings& outer);

/// The last step of a carried value, which appends to it or scatters into it. A plan would have to copy the
/// whole value for that, so the loop does it in place, between iterations.
struct CarriedUpdate {
  size_t index;  ///< Among the body's inputs, and among its outputs.
  const Operator* op;
  Attributes attrs;
  Shape shape;                   ///< For a scatter: how it sees the value.
  std::vector<size_t> operands;  ///< The outputs of the body that are the operator's other inputs.
  bool is_read;                  ///< Whether the body still needs the value, or its size.
};

/// Has the body give the operands of such steps instead of their results.
std::vector<CarriedUpdate> split_off_updates(Graph& body, size_t carried, const Bindings& outer);

/// The value of a CarriedUpdate during one run of its loop.
class UpdatedValue {
 public:
  UpdatedValue(const CarriedUpdate& update, Tensor initial) : update_(update), value_(std::move(initial)) {}

  /// `outputs` are the body's. At most `iterations_left` more will follow.
  void update(TensorList outputs, const Bindings& outer, int64_t iterations_left);
  const Tensor& value() const { return value_; }

 private:
  void append(TensorList in, int64_t iterations_left);

  const CarriedUpdate& update_;
  Tensor value_;
  Tensor buffer_;  ///< `value_` is its start. Undefined until the first update, since the initial value is
                   ///< not ours.
};

}  // namespace ebb
