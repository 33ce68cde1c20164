#pragma once

#include <functional>

#include "runtime/plan/plan.h"

namespace ebb {

/// Runs a plan on a device, where starting a kernel often takes longer than the kernel does. So each stretch
/// of steps that needs nothing from the host is recorded, and later runs start it as a whole.
///
/// A recording holds addresses. Steps whose input or result has been seen to move are left out of it, and if
/// the arena moves, everything is recorded again.
class Recordings {
 public:
  using RunStep = FunctionRef<void(size_t index)>;

  /// The first call records nothing: many plans run only once, and libraries set themselves up in that run.
  void run(const Plan& plan, RunStep run_step);

 private:
  struct Place {
    const std::byte* address = nullptr;
    bool moves = false;
  };
  struct Stretch {
    size_t end;
    std::function<void()> replay;  ///< If it is empty, the steps run one by one.
  };

  /// Returns whether the recordings still hold.
  bool note_addresses(const Plan& plan);
  void record(const Plan& plan, RunStep run_step);

  std::vector<Place> places_;  ///< Of the plan's inputs, and then of its buffers.
  std::vector<Stretch> stretches_;
  bool is_recorded_ = false;
};

}  // namespace ebb
