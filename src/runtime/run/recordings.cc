#include "runtime/run/recordings.h"

#include "core/flat_map.h"
#include "platform/cancellation.h"

namespace ebb {
namespace {

const detail::Storage* storage_at(const Plan& plan, size_t place) {
  const size_t inputs = plan.inputs.size();
  return (place < inputs ? plan.inputs[place].impl().storage : plan.buffers[place - inputs].storage).get();
}

}  // namespace

void Recordings::run(const Plan& plan, RunStep run_step) {
  if (places_.empty()) {
    note_addresses(plan);
    stretches_.push_back({plan.steps.size()});
  } else if (!note_addresses(plan) || !is_recorded_) {
    record(plan, run_step);
  }
  size_t now = 0;
  for (const Stretch& stretch : stretches_) {
    if (stretch.replay) {
      check_cancelled();
      stretch.replay();
      now = stretch.end;
    }
    for (; now < stretch.end; ++now) {
      check_cancelled();
      run_step(now);
    }
  }
}

bool Recordings::note_addresses(const Plan& plan) {
  places_.resize(plan.inputs.size() + plan.buffers.size());
  bool still_hold = true;
  for (size_t i = 0; i < places_.size(); ++i) {
    Place& place = places_[i];
    const std::byte* before = std::exchange(place.address, storage_at(plan, i)->data);
    if (!before || before == place.address || place.moves) continue;
    still_hold = false;
    place.moves = i < plan.inputs.size() || plan.buffers[i - plan.inputs.size()].result != kNone;
  }
  return still_hold;
}

void Recordings::record(const Plan& plan, RunStep run_step) {
  is_recorded_ = false;
  stretches_.clear();
  FlatMap<const detail::Storage*, bool> moves;
  for (size_t i = 0; i < places_.size(); ++i) moves[storage_at(plan, i)] = places_[i].moves;
  const auto stays = [&](const Tensor& x) {
    return !x || (plan.backend->holds(x) && !moves[x.impl().storage.get()]);
  };
  const auto can_record = [&](const Step& step) {
    return !step.kernel->needs_host && std::ranges::all_of(step.in, stays) &&
           std::ranges::all_of(step.out, stays);
  };
  for (size_t first = 0; first < plan.steps.size(); first = stretches_.back().end) {
    size_t end = first;
    while (end < plan.steps.size() && can_record(plan.steps[end])) ++end;
    const auto queue = [&] {
      for (size_t index = first; index < end; ++index) run_step(index);
    };
    stretches_.push_back(end - first > 1 ? Stretch{end, plan.backend->record(queue)} : Stretch{first + 1});
  }
  is_recorded_ = true;
}

}  // namespace ebb
