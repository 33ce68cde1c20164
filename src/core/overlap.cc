#include "core/overlap.h"

#include <cstdlib>

namespace ebb {

std::pair<int64_t, int64_t> element_range(IntList sizes, IntList strides) {
  int64_t first = 0;
  int64_t last = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return {0, 0};
    (strides[axis] < 0 ? first : last) += (sizes[axis] - 1) * strides[axis];
  }
  return {first, last};
}

std::pair<intptr_t, intptr_t> byte_range(const Tensor& x) {
  const auto [first, last] = element_range(x.sizes(), x.strides());
  const auto start = reinterpret_cast<intptr_t>(x.bytes());
  return {start + first * item_size(x.dtype()), start + last * item_size(x.dtype())};
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  const auto [a_first, a_last] = byte_range(a);
  const auto [b_first, b_last] = byte_range(b);
  return std::max(a_first, b_first) < std::min(a_last, b_last);
}

bool repeats_elements(const Tensor& x) {
  if (x.is_contiguous() || x.numel() == 0) return false;
  // Elements are distinct if each stride steps over all that the smaller ones can reach.
  SmallVector<std::pair<int64_t, int64_t>, 6> axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) > 1) axes.push_back({std::abs(x.stride(axis)), x.size(axis)});
  }
  std::sort(axes.begin(), axes.end());
  int64_t reach = 0;
  for (const auto& [stride, size] : axes) {
    if (stride <= reach) return true;
    reach += (size - 1) * stride;
  }
  return false;
}

}  // namespace ebb
