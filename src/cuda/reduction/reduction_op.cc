#include "cuda/common/operands.h"
#include "cuda/reduction/reduction.h"
#include "ops/reduction/reduction.h"

namespace ebb::cuda {
namespace {

/// All of a Reduce but its kind and the operands' addresses.
Reduce plan_reduction(const Call& call, IntList axes, Scratch& scratch) {
  const Tensor& x = call.in[0];
  const Tensor& other = call.in.back();
  Ints kept = x.sizes(), reduced(x.sizes().size(), 1);
  for (const int64_t axis : axes) std::swap(kept[axis], reduced[axis]);
  Reduce reduce;
  reduce.kept =
      Loop(kept).add(x).add(other).add(row_major_strides(kept), item_size(call.out[0].dtype())).finish<3>();
  reduce.reduced = Loop(reduced).add(x).add(other).finish<2>();
  const bool side_by_side = std::abs(reduce.kept.strides[0][0]) < std::abs(reduce.reduced.strides[0][0]);
  reduce.split = Split(reduce.kept.count, reduce.reduced.count, side_by_side);
  reduce.scratch = scratch.take(reduce.split.scratch_bytes());
  return reduce;
}

class Reducer {
 public:
  Reducer(const Call& call, Scratch& scratch)
      : reduce_(call.attrs.find<AxisAttrs>() ? plan_reduction(call, {axis_of(call.attrs)}, scratch)
                                             : plan_reduction(call, axes_of(call.attrs), scratch)) {}

 protected:
  void pass(const Call& call, Reduce::Kind kind, bool averages, const Tensor& out, const Tensor& center) {
    reduce_.kind = kind;
    reduce_.averages = averages;
    reduce_.x = array_of(call.in[0]);
    reduce_.other = kind == Reduce::kDot ? address_of(call.in[2]) : nullptr;
    reduce_.center = address_of(center);
    reduce_.out = array_of(out);
    cuda::run(reduce_);
  }

 private:
  Reduce reduce_;
};

template <Reduce::Kind kKind, bool kAverages = false>
struct OnePass : Reducer {
  using Reducer::Reducer;
  void run(const Call& call) {
    pass(call, kKind, kAverages, call.out[0], kKind == Reduce::kDot ? call.in[1] : Tensor());
  }
};

/// Two passes, because the difference of two large sums of squares would keep few digits.
struct Moments : Reducer {
  using Reducer::Reducer;
  void run(const Call& call) {
    pass(call, Reduce::kSum, true, call.out[0], {});
    pass(call, Reduce::kSquares, true, call.out[1], call.out[0]);
  }
};

void scan_along(Scan::Kind kind, int64_t axis, const Tensor& out, const Tensor& x, const Tensor& factors) {
  Ints lines = out.sizes();
  lines[axis] = 1;
  const auto step = [&](const Tensor& operand) { return operand.stride(axis) * item_size(operand.dtype()); };
  run(Scan{kind,
           array_of(out),
           array_of(x),
           array_of(factors),
           Loop(lines).add(out).add(x).add(factors).finish<3>(),
           out.size(axis),
           {{step(out), step(x), step(factors)}}});
}

template <Scan::Kind kKind>
void cumulative_kernel(const Call& call) {
  scan_along(kKind, axis_of(call.attrs), call.out[0], call.in[0], call.in[0]);
}

void recurrence_kernel(const Call& call) {
  const RecurrenceAttrs attrs = call.attrs.as<RecurrenceAttrs>();
  if (!attrs.transposed)
    return scan_along(Scan::kRecurrence, attrs.axis, call.out[0], call.in[1], call.in[0]);
  // Backwards, with the factors one place later. The first factor is never read.
  const int64_t length = call.out[0].size(attrs.axis);
  const auto reversed = [&](const Tensor& x, int64_t start) {
    return part_of(x, attrs.axis, start, length, -1);
  };
  scan_along(Scan::kRecurrence, attrs.axis, reversed(call.out[0], length - 1),
             reversed(call.in[1], length - 1), reversed(call.in[0], length));
}

constexpr NamedKernel kReductionKernels[] = {
    {"sum", with_scratch<OnePass<Reduce::kSum>>()},
    {"mean", with_scratch<OnePass<Reduce::kSum, true>>()},
    {"prod", with_scratch<OnePass<Reduce::kProduct>>()},
    {"amax", with_scratch<OnePass<Reduce::kMax>>()},
    {"amin", with_scratch<OnePass<Reduce::kMin>>()},
    {"sum_of_squares", with_scratch<OnePass<Reduce::kSquares>>()},
    {"centered_dot", with_scratch<OnePass<Reduce::kDot>>({.row_major = positions(1)})},
    {"moments", with_scratch<Moments>()},
    {"argmax", with_scratch<OnePass<Reduce::kArgmax>>()},
    {"argmin", with_scratch<OnePass<Reduce::kArgmin>>()},
    {"cumsum", {.run = cumulative_kernel<Scan::kSum>, .strides = like_inputs, .overwrites = positions(0)}},
    {"cumprod",
     {.run = cumulative_kernel<Scan::kProduct>, .strides = like_inputs, .overwrites = positions(0)}},
    {"linear_recurrence", {.run = recurrence_kernel, .strides = like_inputs}},
};

}  // namespace

KernelTable reduction_kernels() { return kReductionKernels; }

}  // namespace ebb::cuda
