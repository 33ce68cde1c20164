#pragma once

#include <optional>

#include "ebb/ops/movement.h"

// Autocast converts the operands of the functions that Python calls. It lives in the bindings, so the
// gradients and decompositions that those functions use are out of its reach.
namespace ebb::python {

/// The dtype in which this thread multiplies matrices. Empty outside `autocast`.
inline std::optional<DType>& autocast_dtype() {
  thread_local std::optional<DType> dtype;
  return dtype;
}

/// As in PyTorch, float64 stays as it is, and so does whatever is not a floating tensor.
inline Tensor autocast_operand(const Tensor& x, DType dtype) {
  return x && is_floating(x.dtype()) && x.dtype() != DType::kFloat64 ? to(x, dtype) : x;
}

inline Tensors autocast_operand(TensorList tensors, DType dtype) {
  Tensors converted;
  for (const Tensor& x : tensors) converted.push_back(autocast_operand(x, dtype));
  return converted;
}

template <class Other>
const Other& autocast_operand(const Other& value, DType) {
  return value;
}

/// `function`, computed under autocast in `dtype`, or by default in the dtype that was asked for.
template <class... Args>
auto autocast(Tensor (*function)(Args...), std::optional<DType> dtype = {}) {
  return [function, dtype](Args... args) -> Tensor {
    const std::optional<DType> lower = autocast_dtype();
    return lower ? function(autocast_operand(args, dtype.value_or(*lower))...) : function(args...);
  };
}

}  // namespace ebb::python
