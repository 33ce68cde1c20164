#include "ops/split_squeeze.h"

#include <numeric>

#include "ops/copy.h"
#include "ops/rules.h"

namespace ebb {
namespace {

Types split_squeeze_shape(Operands in, const Attributes& attrs) {
  const auto& split = attrs.as<SplitSqueezeAttrs>();
  return Types(split.positions.size(), Type{in[0].dtype(), in[0].shape().without(split.axis)});
}

std::optional<Layout> split_squeeze_view(const Tensor& in, const Shape&, size_t index,
                                         const Attributes& attrs) {
  const auto& split = attrs.as<SplitSqueezeAttrs>();
  Layout layout{in.strides(), in.numel() == 0 ? 0 : split.positions[index] * in.stride(split.axis)};
  layout.strides.erase(layout.strides.begin() + split.axis);
  return layout;
}

Ints axis_outermost(Operands, IntList sizes, const Attributes& attrs) {
  Ints order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  const int64_t axis = attrs.as<SplitSqueezeAttrs>().axis;
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  return strides_in_order(sizes, order);
}

// The elements of a piece that lie next to each other, in row-major order.
int64_t run_length(const Tensor& x, int64_t split_axis) {
  int64_t run = 1;
  for (int64_t axis = x.rank(); axis-- > 0;) {
    if (axis == split_axis || x.size(axis) == 1) continue;
    if (x.stride(axis) != run) break;
    run *= x.size(axis);
  }
  return run;
}

}  // namespace

constexpr Operator kSplitSqueeze{
    .name = "split_squeeze", .shape = split_squeeze_shape, .view = split_squeeze_view};
constexpr Operator kSplitCopy{.name = "split_copy",
                              .shape = same_type,
                              .cost = traffic,
                              .kernel = [](const Call& call) { copy_elements(call.in[0], call.out[0]); },
                              .strides = axis_outermost};

bool should_copy_pieces(const Tensor& x, const SplitSqueezeAttrs& attrs) {
  if (attrs.mode != SplitMode::kAuto) return attrs.mode == SplitMode::kCopy;
  if (x.numel() == 0) return false;
  const int64_t piece = x.numel() / x.size(attrs.axis);
  const int64_t run = run_length(x, attrs.axis);
  return run != piece && run < 16 && attrs.readers != PieceReaders{};
}

SplitMode parse_split_mode(std::string_view name) {
  if (name == "view") return SplitMode::kView;
  if (name == "copy") return SplitMode::kCopy;
  if (name != "auto") fail("split must be auto, view or copy, not {}", quote(name));
  return SplitMode::kAuto;
}

}  // namespace ebb
