#include "train/stepper.h"

#include "core/threads/parallel.h"
#include "ebb/autograd.h"
#include "ebb/ops/movement.h"
#include "ops/device.h"

namespace ebb::train {

std::byte* Arena::reserve(int64_t bytes, const Backend& backend) {
  if (!storage_ || storage_->bytes < bytes || storage_->device != backend.device()) {
    storage_ = nullptr;
    storage_ = backend.allocate(bytes, Lifetime::kArena);
  }
  return storage_->data;
}

std::pair<TracedStep*, bool> Stepper::find_or_trace(TensorList batch) {
  constexpr size_t kMostShapes = 16;
  std::vector<int64_t> key{is_grad_enabled(), thread_count(), reinterpret_cast<intptr_t>(&backend())};
  for (const Tensor& x : state_) {
    key.insert(key.end(), {x.requires_grad(), static_cast<int64_t>(x.dtype()), x.rank()});
    for (const Dim& size : x.shape()) key.push_back(size.value());
    if (x.has_data()) key.insert(key.end(), x.strides().begin(), x.strides().end());
  }
  for (const size_t index : sharing_memory(state_, batch)) key.push_back(~static_cast<int64_t>(index));
  for (const Tensor& x : batch) {
    key.insert(key.end(), {static_cast<int64_t>(x.dtype()), x.rank(), device_holding(x) != nullptr});
    for (const Dim& size : x.shape()) key.push_back(size.value());
  }
  const auto found = std::ranges::find_if(steps_, [&](const auto& entry) { return entry.first == key; });
  const bool is_new = found == steps_.end();
  if (is_new) {
    steps_.emplace_front(key, std::make_unique<TracedStep>(loss_, state_, batch, backend()));
    if (steps_.size() > kMostShapes) steps_.pop_back();
  } else {
    steps_.splice(steps_.begin(), steps_, found);
  }
  return {steps_.front().second.get(), is_new};
}

void Stepper::trace_for_any_size(TensorList batch) try {
  resizable_rows_ = batch[0].extent(0);
  resizable_ = std::make_unique<TracedStep>(loss_, state_, batch, backend());
} catch (const NotTraceable&) {
  resizable_ = nullptr;
}

TracedStep& Stepper::resized_for(TensorList batch) {
  if (resizable_ && may_equal(resizable_rows_, batch[0].extent(0))) {
    resizable_->resize(batch);
    return *resizable_;
  }
  forget_all();
  return *find_or_trace(batch).first;
}

Tensor Stepper::run_eagerly(TensorList batch, const GradientSink& sink) const {
  const ScopedValue beside(modes().device, backend().device());
  Tensors moved;
  for (const Tensor& x : batch) moved.push_back(move_to(x, backend().device()));
  const Tensor loss = loss_(moved);
  if (!is_grad_enabled()) return loss;
  for (const auto& [index, gradient] : gradients_of(loss, state_)) {
    const NoGrad no_grad;
    sink(index, contiguous(gradient));
  }
  return loss.detach();
}

}  // namespace ebb::train
