#pragma once

#include "autograd/step.h"

// Writes and views. A write to a view is recorded as a new history for its base. That makes every view of
// the base stale, and each gets a new history of its own when it is next used.
namespace ebb::autograd {

/// A view of all of x, with no history yet.
Tensor whole_view(const Tensor& x);

/// The step from the base of `view` to `view`.
std::shared_ptr<Step> view_step(const Tensor& view, Edge base);
/// The step that gives the base of `view` after a value has been written to `view`.
std::shared_ptr<Step> write_view_step(const Tensor& view, Edge base, Edge value);

}  // namespace ebb::autograd
