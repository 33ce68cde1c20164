#pragma once

#include "ops/operator.h"

namespace ebb {

/// A layer that sees operator calls before the kernels do. `apply` hands a call to the first that applies:
///
/// 1. the transform (such as vmap) of the highest positive level among the inputs' proxies;
/// 2. the tape, which records calls for backward, if gradients are enabled and an input has a history;
/// 3. this thread's tracer.
///
/// Each does its part, and calls `apply` again in a way that no longer reaches it.
class Interceptor {
 public:
  virtual ~Interceptor() = default;
  virtual Tensors intercept(const Operator& op, Operands in, const Attributes& attrs) = 0;

  int level = 0;
};

/// What an interceptor attaches to a tensor: a proxy, which stands in for its elements, or a history, which
/// tells the tape how it was computed.
struct detail::Annotation {
  virtual ~Annotation() = default;

  Interceptor* interceptor = nullptr;  ///< Null if the tensor asks for no interception.
};

/// True for a view whose base has been written in place, under autograd or a trace, since the view was made
/// or last brought up to date.
inline bool is_stale(const detail::TensorImpl& x) { return x.base && x.base->revision != x.revision; }

inline Interceptor* tape_of(const detail::TensorImpl& x) {
  const auto& history = is_stale(x) ? x.base->history : x.history;
  return history ? history->interceptor : nullptr;
}

/// An interceptor that records calls instead of running them.
class Recorder : public Interceptor {
 public:
  virtual Shape read_sizes(const Tensor& x) = 0;
};

/// The calling thread's modes.
struct Modes {
  bool grad_enabled = true;
  Recorder* tracer = nullptr;
  int transforms = 0;  ///< How many transforms, such as vmap, are running.
  /// Where eager code makes new tensors, such as `zeros`. Null for the host. See OnDeviceOf.
  const Backend* device = nullptr;
};
Modes& modes();

/// Sets a variable for the life of a scope.
template <class T>
class [[nodiscard]] ScopedValue {
 public:
  ScopedValue(T& variable, std::type_identity_t<T> value)
      : variable_(variable), previous_(std::exchange(variable, std::move(value))) {}
  ~ScopedValue() { variable_ = std::move(previous_); }
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;

 private:
  T& variable_;
  T previous_;
};

}  // namespace ebb
