#include "ops/movement/copy.h"

#include "ebb/ops/movement.h"
#include "ops/backend.h"
#include "ops/rules.h"
#include "ops/transform.h"

namespace ebb {
namespace {

Types copy_shape(Operands in, const Attributes& attrs) {
  return Type{attrs.as<CopyAttrs>().dtype, in[0].shape()};
}

Ints copy_strides(Operands in, IntList sizes, const Attributes& attrs) {
  return attrs.as<CopyAttrs>().row_major ? Ints() : like_inputs(in, sizes, attrs);
}

Tensors copy_gradient(const Backward& backward) { return {to(backward.grads[0], backward.in[0].dtype())}; }

}  // namespace

constexpr Operator kCopy{.name = "copy",
                         .shape = copy_shape,
                         .cost = traffic,
                         .kernel = {.run = copy_call,
                                    .strides = copy_strides,
                                    .writes_strided = has_long_rows,
                                    .on_devices = true},
                         .gradient = copy_gradient,
                         .batch = same_call};

void copy_elements(const Tensor& source, const Tensor& destination) {
  backend_of({source, destination}).copy(source, destination);
}

Tensor to(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : apply(kCopy, {x}, CopyAttrs{dtype});
}

// A tensor in a trace has no layout yet: the planner makes a copy wherever a kernel wants one.
Tensor contiguous(const Tensor& x) {
  const Tensor& stored = physical(x);
  return !stored.has_data() || stored.is_contiguous() ? x : apply(kCopy, {x}, CopyAttrs{x.dtype(), true});
}

Tensor clone(const Tensor& x) { return apply(kCopy, {x}, CopyAttrs{x.dtype()}); }

}  // namespace ebb
