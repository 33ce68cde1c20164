#include "cpu/lowering/skews.h"

#include "graph/rewrite.h"
#include "ops/movement/concat.h"
#include "ops/movement/pad.h"

namespace ebb {
namespace {

// Follows the source's elements through steps that rearrange its last two axes, or one that holds both.
// Counted from the first element of the latest step's matrix, element (i, c) lies at `offset + i * pitch +
// c`, and that matrix's rows lie `stride` apart.
class SkewTracer {
 public:
  explicit SkewTracer(const Tensor& source)
      : source_(source),
        sizes_(source.shape().without(source.rank() - 1)),
        pitch_(source.extent(-1)),
        stride_(pitch_) {}

  bool follow(const Node& node, const Tensor& from) {
    const Tensor& to = node.outputs[0];
    const int64_t leading = source_.rank() - 2;
    for (int64_t axis = 0; axis < leading; ++axis) {
      if (!sizes_.equal(to.extent(axis), source_.extent(axis))) return false;
    }
    if (node.is(kSlice)) return follow_slice(node.attrs.as<SliceAttrs>(), from);
    if (!sizes_.equal(stride_, from.extent(-1))) return false;
    stride_ = to.extent(-1);
    if (node.is(kReshape)) return sizes_.equal(from.shape().numel(), to.shape().numel());

    // Only the last axis may grow, and only the source's own rows or the whole matrix.
    const bool is_flat = to.rank() == leading + 1;
    if (is_cut_ || (!is_flat && !(sizes_.equal(to.extent(-2), from.extent(-2)) && is_first_))) return false;
    const Dim before = node.is(kPad) ? node.attrs.as<PadAttrs>().before.back() : node.inputs[0].extent(-1);
    pads_zeros_ = pads_zeros_ && node.is(kPad) && scalar_value(node.inputs[1]) == 0;
    offset_ += before;
    if (!is_flat) pitch_ = stride_;
    is_first_ = false;
    return true;
  }

  std::optional<Skew> finish(const Tensor& result) const {
    if (result.rank() != source_.rank() || !sizes_.equal(result.extent(-2), source_.extent(-2))) return {};
    const Dim zeros = pads_zeros_ ? pitch_ - source_.extent(-1) : 0;
    for (const int64_t slope : {1, -1}) {
      if (sizes_.equal(stride_, pitch_ + slope)) return Skew{source_, -offset_, slope, zeros, sizes_};
    }
    return {};
  }

 private:
  bool follow_slice(const SliceAttrs& slice, const Tensor& from) {
    if (slice.step != 1) return false;
    if (sizes_.equal(slice.length, from.extent(slice.axis))) return true;
    is_cut_ = true;
    offset_ = offset_ - slice.start * (slice.axis == from.rank() - 1 ? 1 : stride_);
    if (from.rank() < source_.rank()) stride_ = slice.length;
    return true;
  }

  Tensor source_;
  UnlessEmpty sizes_;
  Dim offset_ = 0, pitch_, stride_;
  bool is_first_ = true, is_cut_ = false, pads_zeros_ = true;
};

/// What a step of a skew rearranges; undefined if the node is no such step.
Tensor rearranged_by(const Node& node) {
  if (node.is(kSlice) || node.is(kReshape)) return node.inputs[0];
  if (node.is(kPad) && node.attrs.as<PadAttrs>().mode == PadMode::kConstant) return node.inputs[0];
  const bool prepends = node.is(kConcat) && node.inputs.size() == 2 &&
                        node.attrs.as<AxisAttrs>().axis == node.outputs[0].rank() - 1;
  return prepends ? node.inputs[1] : Tensor();
}

}  // namespace

UnlessEmpty::UnlessEmpty(const Shape& shape) {
  const Dim count = shape.numel();
  for_each_symbol(count, [&](const std::string& name) {
    // Where a symbol of zero or less leaves no elements, it may be taken to be at least one.
    const Dim any = Dim::symbol(name);
    if (highest(substitute(count, {{name, -any}})) <= 0) positive_[name] = any + 1;
  });
}

std::optional<Skew> skew_behind(const Tensor& x) {
  constexpr size_t kMostSteps = 10;
  SmallVector<const Node*, kMostSteps> steps;
  // The first step is the earliest that lengthens the rows.
  size_t first = 0;
  for (Tensor at = x; steps.size() < kMostSteps && producer(at) && (steps.empty() || has_one_use(at));) {
    const Node& node = *producer(at);
    at = rearranged_by(node);
    if (!at || (at.rank() != x.rank() && at.rank() != x.rank() - 1)) break;
    steps.push_back(&node);
    if (at.rank() == x.rank() && (node.is(kPad) || node.is(kConcat))) first = steps.size();
  }
  if (first < 2 || x.rank() < 2) return {};
  SkewTracer tracer(rearranged_by(*steps[first - 1]));
  for (size_t i = first; i-- > 0;) {
    if (!tracer.follow(*steps[i], rearranged_by(*steps[i]))) return {};
  }
  return tracer.finish(x);
}

}  // namespace ebb
