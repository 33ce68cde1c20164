#pragma once

#include "ebb/distributed.h"

namespace ebb::distributed {

/// Memory for gradients, in a few blocks that are each reduced as soon as all their gradients are ready.
class Buckets {
 public:
  /// `order` lists the parameters that get a slot, as their gradients are expected to arrive. The first
  /// bucket is small, so that sending starts early.
  Buckets(TensorList parameters, IntList order, int64_t bucket_bytes);

  /// Of the parameter's type, and undefined if it has none.
  const Tensor& slot(size_t parameter) const { return slots_[parameter]; }

  void begin(CommHook hook, double divisor);
  /// Starts the buckets that this completes. They start in order, since all ranks must agree on one.
  void mark_ready(size_t parameter);
  bool is_ready(size_t parameter) const { return is_ready_[parameter]; }
  /// Every slot must be ready.
  void wait() const;

 private:
  struct Bucket {
    Tensor buffer;
    size_t members;
    size_t missing = 0;
    Work work = {};
  };

  Tensors slots_;
  std::vector<size_t> bucket_of_;
  std::vector<bool> is_ready_;
  std::vector<Bucket> buckets_;
  size_t started_ = 0;
  CommHook hook_;
  double divisor_ = 1;
};

}  // namespace ebb::distributed
