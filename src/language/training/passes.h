#pragma once

#include <functional>

#include "language/adapter/peft_folder.h"
#include "runtime/plan/weights.h"

namespace ebb::language {

/// Takes the gradient of a parameter, whose memory is used again after the call. Part i of an adapter has the
/// parameters 2i and 2i + 1, which are its A and its B.
using ReceiveGradient = std::function<void(size_t parameter, const Tensor& gradient)>;

/// A batch starts as the inputs of a CachedStep do. It ends with the int64 labels of the wanted rows, and a
/// weight for their summed loss.
enum BatchInput : uint8_t { kBatchIds, kBatchPlaces, kBatchWanted, kBatchExtras };

/// A way of taking batches forward and backward through a frozen model and its adapter. It is made without
/// reading a weight. Its figures serve the `thread_count()` that they are asked for under.
class Passes {
 public:
  virtual ~Passes() = default;

  virtual const Graph& graph() const = 0;
  virtual const Weights& weights() const = 0;

  /// The memory for activations in which passes of up to so many rows are fastest, and the least that serves.
  virtual int64_t ample_bytes(int64_t rows) const = 0;
  virtual int64_t least_bytes(int64_t rows) const = 0;
  /// For reports of cost: the calls of such a pass within `bytes`, if all its rows have labels.
  virtual Plan outline(int64_t bytes, int64_t rows) = 0;

  /// Reads the model's weights. Activations then get `bytes`. Where their sizes depend on values they may
  /// take up to `most_bytes`, or any amount if that is 0.
  virtual void load(int64_t bytes, int64_t most_bytes) = 0;

  /// Both return the weighted loss. Each parameter's gradient is received at most once.
  virtual Tensor train_on(TensorList batch, const ReceiveGradient& receive) = 0;
  virtual Tensor score(TensorList batch) = 0;
};

}  // namespace ebb::language
