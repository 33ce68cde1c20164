#include "cuda/common/operands.h"

#include <algorithm>

namespace ebb::cuda {

Ints broadcast_strides(const Tensor& x, size_t rank) {
  Ints strides(rank, 0);
  const size_t own = x.sizes().size();
  for (size_t i = 1; i <= std::min(rank, own); ++i) {
    if (x.sizes()[own - i] != 1) strides[rank - i] = x.strides()[own - i];
  }
  return strides;
}

Tensor part_of(const Tensor& x, int64_t axis, int64_t start, int64_t length, int64_t step) {
  Ints strides = x.strides();
  if (length > 1) strides[axis] *= step;
  return make_view(x, x.shape().with(axis, length), {std::move(strides), start * x.stride(axis)});
}

Loop::Loop(IntList sizes) {
  for (const int64_t size : sizes) axes_.push_back({size});
}

Loop& Loop::add(IntList strides, int64_t item_bytes) {
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    if (axes_[axis].size > 1) axes_[axis].strides[operands_] = strides[axis] * item_bytes;
  }
  ++operands_;
  return *this;
}

void Loop::simplify() {
  if (std::ranges::any_of(axes_, [](const Axis& axis) { return axis.size == 0; })) {
    axes_ = {Axis{0}};
    return;
  }
  // An axis along which the first operand repeats goes outermost.
  const auto distance = [](const Axis& axis) {
    return axis.strides[0] == 0 ? INT64_MAX : std::abs(axis.strides[0]);
  };
  std::reverse(axes_.begin(), axes_.end());
  std::ranges::stable_sort(axes_, {}, distance);

  SmallVector<Axis, 6> merged;
  for (const Axis& axis : axes_) {
    if (axis.size == 1) continue;
    bool continues = !merged.empty();
    for (size_t k = 0; continues && k < operands_; ++k)
      continues = axis.strides[k] == merged.back().strides[k] * merged.back().size;
    if (continues) {
      merged.back().size *= axis.size;
    } else {
      merged.push_back(axis);
    }
  }
  if (merged.empty()) merged.push_back({1});
  require(merged.size() <= kMaxAxes, "the operands have {} axes that cannot be merged, but cuda takes {}",
          merged.size(), kMaxAxes);
  axes_ = std::move(merged);
}

Tensor Scratch::take_tensor(DType dtype, IntList sizes, Ints strides) {
  auto storage = std::make_shared<detail::Storage>();
  storage->bytes = dense_bytes(dtype, sizes);
  storage->data = take(storage->bytes);
  return make_tensor(std::move(storage), {dtype, Ints(sizes)}, std::move(strides));
}

}  // namespace ebb::cuda
