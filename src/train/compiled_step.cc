#include <map>

#include "autograd/writes.h"
#include "core/check.h"
#include "core/units.h"
#include "ebb/autograd.h"
#include "ebb/ops/in_place.h"
#include "ebb/ops/movement.h"
#include "ebb/train.h"
#include "train/stepper.h"

namespace ebb {
namespace {

/// A trace treats any tensor that is not one of its inputs as a constant, and may precompute or repack it.
/// This remembers those tensors, because the trace is out of date once one of them changes.
class Captures final : public Recorder {
 public:
  /// Calls `loss` under the present tracer, and notes each operand that has elements.
  Tensor during(const CompiledStep::Loss& loss, TensorList batch) {
    const ScopedValue forwarding(tracer_, modes().tracer);
    const ScopedValue watching(modes().tracer, this);
    Tensor result = loss(batch);
    // Forget the tensors that have already been freed, such as literals: nothing can change them.
    std::erase_if(seen_,
                  [](const auto& entry) { return entry.first.expired() && entry.second.storage.expired(); });
    return result;
  }

  /// Whether any has been written to, or given other elements, since it was noted.
  bool any_changed() const {
    return std::ranges::any_of(seen_, [](const auto& entry) {
      const auto tensor = entry.first.lock();
      const auto storage = entry.second.storage.lock();
      return (tensor && tensor->storage != storage) || (storage && storage->version != entry.second.version);
    });
  }

  void clear() { seen_.clear(); }

  Tensors intercept(const Operator& op, Operands in, const Attributes& attrs) override {
    for (const Tensor& x : in) note(x);
    return tracer_->intercept(op, in, attrs);
  }
  Shape read_sizes(const Tensor& x) override {
    note(x);
    return tracer_->read_sizes(x);
  }

 private:
  struct Seen {
    std::weak_ptr<detail::Storage> storage;
    uint64_t version;
  };

  void note(const Tensor& x) {
    if (!x.has_data() || x.impl().storage->folded) return;
    seen_.try_emplace(x.shared_impl(), Seen{x.impl().storage, version_of(x)});
  }

  Recorder* tracer_ = nullptr;
  std::map<std::weak_ptr<detail::TensorImpl>, Seen, std::owner_less<>> seen_;
};

/// `loss`, while `captures` notes what it reads. Both must outlive the result.
train::LossFunction watched(const CompiledStep::Loss& loss, Captures& captures) {
  return [&](TensorList batch) { return captures.during(loss, batch); };
}

}  // namespace

struct CompiledStep::Impl {
  Tensors state;
  Loss loss;
  Update update;
  int64_t memory_limit;
  int64_t kept_bytes;
  Captures captures = {};
  train::Stepper stepper{watched(loss, captures), state};
  train::Arena arena = {};
};

CompiledStep::CompiledStep(Tensors state, Loss loss, Update update, int64_t memory_limit, int64_t kept_bytes)
    : impl_(new Impl{std::move(state), std::move(loss), std::move(update), memory_limit, kept_bytes}) {
  require(memory_limit >= 0, "the memory limit must not be negative, found {}", memory_limit);
}

Tensor CompiledStep::operator()(TensorList batch) const {
  const GradMode recording(true);
  Tensors dense;
  for (const Tensor& x : batch) dense.push_back(contiguous(x.detach()));
  if (impl_->captures.any_changed()) {
    impl_->captures.clear();
    impl_->stepper.forget_all();
  }
  const auto [step, is_new] = impl_->stepper.find_or_trace(dense);
  if (is_new && impl_->memory_limit > 0 && !step->fit(impl_->memory_limit - impl_->kept_bytes)) {
    const int64_t least = step->plan().arena_bytes + impl_->kept_bytes;
    impl_->stepper.forget_last();
    fail("the step needs at least {} ({} bytes) for activations and gradients, but the memory limit is {}",
         format_bytes(least), least, format_bytes(impl_->memory_limit));
  }
  Tensor loss =
      step->run(dense, impl_->arena.reserve(step->plan().arena_bytes, *step->plan().backend),
                [&](size_t index, const Tensor& gradient) { impl_->update(impl_->state[index], gradient); });
  for (size_t i = 0; i < batch.size(); ++i) {  // A write to a dense copy must reach the caller's tensor.
    if (!batch[i].is_contiguous() && version_of(dense[i]) > 0) copy_(batch[i].detach(), dense[i]);
  }
  return loss;
}

}  // namespace ebb
