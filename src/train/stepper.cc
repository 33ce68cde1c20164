#include "train/stepper.h"

#include "core/allocator.h"
#include "core/check.h"
#include "core/parallel.h"
#include "ebb/autograd.h"
#include "ebb/ops/movement.h"
#include "ebb/train.h"
#include "runtime/report/text.h"

namespace ebb {
namespace train {

std::byte* Arena::reserve(int64_t bytes) {
  if (!storage_ || storage_->bytes < bytes) {
    storage_ = nullptr;
    storage_ = allocate_lasting_storage(bytes);
  }
  return storage_->data;
}

std::pair<TracedStep*, bool> Stepper::find_or_trace(TensorList batch) {
  constexpr size_t kMostShapes = 16;
  std::vector<int64_t> key{is_grad_enabled(), thread_count()};
  for (const Tensor& x : state_) key.push_back(x.requires_grad());
  for (const Tensor& x : batch) {
    key.insert(key.end(), {static_cast<int64_t>(x.dtype()), x.rank()});
    for (const Dim& size : x.shape()) key.push_back(size.value());
  }
  const auto found =
      std::find_if(steps_.begin(), steps_.end(), [&](const auto& entry) { return entry.first == key; });
  const bool is_new = found == steps_.end();
  if (is_new) {
    steps_.emplace_front(key, std::make_unique<TracedStep>(loss_, state_, batch));
    if (steps_.size() > kMostShapes) steps_.pop_back();
  } else {
    steps_.splice(steps_.begin(), steps_, found);
  }
  return {steps_.front().second.get(), is_new};
}

Tensor Stepper::run_eagerly(TensorList batch, const GradientSink& sink) const {
  const Tensor loss = loss_(batch);
  if (!is_grad_enabled()) return loss;
  for (const auto& [index, gradient] : gradients_of(loss, state_)) {
    const NoGrad no_grad;
    sink(index, contiguous(gradient));
  }
  return loss.detach();
}

}  // namespace train

struct CompiledStep::Impl {
  Tensors state;
  train::Stepper stepper;
  Update update;
  int64_t memory_limit;
  train::Arena arena = {};
};

CompiledStep::CompiledStep(Tensors state, Loss loss, Update update, int64_t memory_limit)
    : impl_(new Impl{state, {std::move(loss), state}, std::move(update), memory_limit}) {
  require(memory_limit >= 0, "the memory limit must not be negative, found {}", memory_limit);
}

Tensor CompiledStep::operator()(TensorList batch) const {
  const GradMode recording(true);
  Tensors dense;
  for (const Tensor& x : batch) dense.push_back(contiguous(x.detach()));
  const auto [step, is_new] = impl_->stepper.find_or_trace(dense);
  if (is_new && impl_->memory_limit > 0 && !step->fit(impl_->memory_limit)) {
    const int64_t least = step->plan().arena_bytes;
    impl_->stepper.forget_last();
    fail("the step needs at least {} ({} bytes) for activations and gradients, but the memory limit is {}",
         format_bytes(static_cast<double>(least)), least,
         format_bytes(static_cast<double>(impl_->memory_limit)));
  }
  return step->run(
      dense, impl_->arena.reserve(step->plan().arena_bytes),
      [&](size_t index, const Tensor& gradient) { impl_->update(impl_->state[index], gradient); });
}

}  // namespace ebb
