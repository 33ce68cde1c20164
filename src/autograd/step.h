#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string_view>

#include "ops/interceptor.h"

// The recorded graph: steps, the edges between them, and the tensors that they keep for backward.
namespace ebb::autograd {

class Step;

/// Where a tensor's gradient goes: one output of a step. Empty if it needs none.
struct Edge {
  std::shared_ptr<Step> step;
  size_t output = 0;

  explicit operator bool() const { return step != nullptr; }
  bool operator==(const Edge&) const = default;
};
using Edges = SmallVector<Edge, 3>;

/// A tensor's elements, without its history, and a way to tell whether they have been changed since.
class Snapshot {
 public:
  Snapshot() = default;
  explicit Snapshot(const Tensor& x);

  bool empty() const { return !value_; }
  /// Throws, naming the operator `reader`, if the tensor has been changed in place.
  const Tensor& read(std::string_view reader) const;

 private:
  Tensor value_;
  uint64_t version_ = 0;
};

/// While a thread has a keeper, steps hand it the tensors that they would save for backward, and get a ticket
/// for each. It may drop a tensor and recompute it when the ticket comes back, as checkpointing does.
class Keeper : public std::enable_shared_from_this<Keeper> {
 public:
  virtual ~Keeper() = default;
  virtual size_t keep(const Tensor& x) = 0;
  virtual Tensor produce(size_t ticket, std::string_view reader) = 0;
};
/// This thread's keeper, if any.
Keeper*& keeper();

/// A tensor that backward will read.
class Saved {
 public:
  explicit Saved(const Tensor& x);

  /// Undefined if nothing was saved. While gradients are enabled, its gradient goes to `edge`.
  Tensor load(std::string_view reader, const Edge& edge) const;

 private:
  Snapshot snapshot_;
  std::shared_ptr<Keeper> keeper_;
  size_t ticket_ = 0;
};

/// The hooks and the tensor that receive the gradient of one output. Hooks run in the order of their keys.
struct Watchers {
  std::map<uint64_t, std::function<Tensor(const Tensor&)>> hooks;
  std::weak_ptr<detail::TensorImpl> retainer;  ///< The tensor whose `.grad()` receives it.
  std::map<uint64_t, std::function<void(const Tensor&)>> after_accumulation;
};

/// What the gradient of a step's output must be like.
struct Output : Type {
  /// An undefined tensor gives a type that takes no gradient.
  explicit Output(const Tensor& x);

  const Backend* device;
};

/// One recorded operation.
class Step : public std::enable_shared_from_this<Step> {
 public:
  explicit Step(Edges inputs) : inputs(std::move(inputs)) {}
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  virtual ~Step() = default;

  /// Steps are numbered as they are recorded, and that number is their time. This is the next one. A step is
  /// later than all that it depends on.
  static uint64_t now();
  /// Frees steps in a loop, since recursive destructors would overflow the stack on a long chain.
  static void destroy(Step* step) noexcept;

  virtual std::string_view name() const = 0;
  /// From one gradient per output, of which at least one is defined, to one per input.
  virtual Tensors backward(TensorList gradients, List<bool> needs) = 0;
  /// Frees what was saved for `backward`.
  virtual void release() {}

  bool is_leaf() const { return inputs.empty(); }

  const Edges inputs;
  const uint64_t time = tick();
  SmallVector<Output, 1> outputs;
  std::map<size_t, Watchers> watchers;  ///< By output.

 protected:
  [[noreturn]] void refuse_second_backward() const;

 private:
  static uint64_t tick();

  Step* next_to_destroy_ = nullptr;
};

template <class T, class... Args>
std::shared_ptr<T> make_step(Args&&... args) {
  return std::shared_ptr<T>(new T(std::forward<Args>(args)...), Step::destroy);
}

}  // namespace ebb::autograd
