#pragma once

#include "core/function_ref.h"
#include "ops/in_place.h"

namespace ebb::autograd {

/// Lets backward run a computation again as if for the first time.
class Repeatable {
 public:
  void run(FunctionRef<void()> computation);
  /// Draws the same random numbers, without touching the generator. Drops the writes that the first
  /// run made to tensors that outlived it, such as running statistics.
  void repeat(FunctionRef<void()> computation);

 private:
  Tensors random_keys_;
  WriteLog writes_;
};

}  // namespace ebb::autograd
