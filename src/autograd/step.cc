#include "autograd/step.h"

#include <atomic>

#include "autograd/tape.h"
#include "core/check.h"
#include "core/untracked.h"
#include "ops/device.h"
#include "ops/execute.h"
#include "ops/in_place.h"
#include "ops/movement/copy.h"

namespace ebb::autograd {
namespace {

std::atomic<uint64_t> next_time = 1;

}  // namespace

Output::Output(const Tensor& x) : Type(x ? type_of(x) : Type{DType::kBool, {}}), device(device_holding(x)) {}

Snapshot::Snapshot(const Tensor& x) {
  if (x.has_data() && owning_storage(x).get() == write_modes().doomed) {
    value_ = execute_now(kCopy, {x}, CopyAttrs{x.dtype()})[0];
  } else {
    value_ = alias(x);
  }
  if (value_.has_data()) version_ = value_.impl().storage->version;
}

const Tensor& Snapshot::read(std::string_view reader) const {
  if (value_.has_data() && value_.impl().storage->version != version_) {
    fail("backward: the {} tensor that {} saved has since been modified in place (version {}, expected {})",
         to_string(type_of(value_)), reader, value_.impl().storage->version, version_);
  }
  return value_;
}

Keeper*& keeper() {
  thread_local Keeper* current = nullptr;
  return current;
}

Saved::Saved(const Tensor& x) {
  if (!x) return;
  if (Keeper* current = keeper()) {
    keeper_ = current->shared_from_this();
    ticket_ = current->keep(x);
  } else {
    snapshot_ = Snapshot(x);
  }
}

Tensor Saved::load(std::string_view reader, const Edge& edge) const {
  Tensor x = keeper_ ? keeper_->produce(ticket_, reader) : snapshot_.read(reader);
  if (x && edge && modes().grad_enabled) {
    x = alias(x);
    set_edge(x, edge);
  }
  return x;
}

uint64_t Step::now() { return next_time.load(std::memory_order_relaxed); }

uint64_t Step::tick() { return next_time.fetch_add(1, std::memory_order_relaxed); }

void Step::destroy(Step* step) noexcept {
  thread_local Step* waiting = nullptr;
  thread_local bool draining = false;
  step->next_to_destroy_ = std::exchange(waiting, step);
  if (draining) return;
  draining = true;
  while (waiting) delete std::exchange(waiting, waiting->next_to_destroy_);
  draining = false;
}

void Step::refuse_second_backward() const {
  fail(
      "backward: cannot go through the graph a second time, because the tensors that {} saved have been "
      "freed; pass retain_graph=True to the earlier call",
      name());
}

}  // namespace ebb::autograd
