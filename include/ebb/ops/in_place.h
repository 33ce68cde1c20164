#pragma once

#include <functional>
#include <string_view>

#include "ebb/ops/elementwise.h"

#pragma GCC visibility push(default)

// Operators that change a tensor, and return it. Autograd follows them, through views too, and a source may
// overlap its destination. They refuse read-only memory, an expanded tensor and, while gradients are
// enabled, a leaf that requires them.
namespace ebb {

/// Broadcasts and converts `source`.
const Tensor& copy_(const Tensor& x, const Tensor& source);
const Tensor& fill_(const Tensor& x, const Scalar& value);
const Tensor& zero_(const Tensor& x);

const Tensor& add_(const Tensor& x, const Operand& other);
const Tensor& sub_(const Tensor& x, const Operand& other);
const Tensor& mul_(const Tensor& x, const Operand& other);
const Tensor& div_(const Tensor& x, const Operand& other);

/// The in-place form of any operator: `update_("exp_", x, [&] { return exp(x); })`. The result must have the
/// shape of x, and a dtype of no higher kind (bool, integer, floating). `name` starts error messages.
const Tensor& update_(std::string_view name, const Tensor& x, const std::function<Tensor()>& compute);

}  // namespace ebb

#pragma GCC visibility pop
