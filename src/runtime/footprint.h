#pragma once

#include "ebb/cost.h"
#include "runtime/model.h"

// The memory that a job takes, worked out before any of it is allocated.
namespace ebb {

/// What the command holds besides tensors: its code, its threads, and this graph in all its forms.
int64_t process_bytes(const Graph& graph, int threads);

/// An upper bound on the resident memory of a process that loads the model and runs this plan.
int64_t peak_bytes(const detail::ModelImpl& model, const Plan& plan);

/// By step, the bytes of the tensors in the arena, and of the outputs that have been started.
std::vector<int64_t> live_bytes(const Plan& plan);
/// Those tensors at the step where they take the most, largest first.
std::vector<LiveTensor> alive_at_peak(const Plan& plan);

/// Throws, and says what would fit, if a run on inputs of these shapes would pass the model's memory limit.
void require_fit(const detail::ModelImpl& model, List<Shape> shapes);
/// Throws if no run can fit, and makes later runs check their plans.
void enforce_memory_limit(detail::ModelImpl& model);

}  // namespace ebb
