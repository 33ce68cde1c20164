#include "autograd/views.h"

#include "core/check.h"
#include "core/overlap.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/reduction.h"
#include "ebb/ops/view.h"
#include "ops/device.h"
#include "ops/in_place.h"

namespace ebb::autograd {
namespace {

/// Where a view lies in its base. Backward puts a gradient in a buffer that is laid out as the base was, and
/// finds the view's part by the same strides. It does so with in-place operators, which are differentiable.
class Region {
 public:
  explicit Region(const Tensor& view) : device_(device_holding(view)), shape_(view.shape()) {
    const Tensor base(view.impl().base);
    require(!repeats_elements(base),
            "cannot differentiate a write to a view of a tensor whose elements share memory; clone it first");
    base_type_ = type_of(base);
    base_strides_ = base.strides();
    layout_ = {view.strides(), (view.bytes() - base.bytes()) / item_size(view.dtype())};
    const auto [first, last] = byte_range(view);
    const auto [base_first, base_last] = byte_range(base);
    require(first == last || (first >= base_first && last <= base_last),
            "cannot differentiate a write to a view of a tensor whose data has been replaced");
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      if (layout_.strides[axis] == 0 && shape_[axis] != 0) shape_[axis] = 1;
    }
    overlaps_itself_ = repeats_elements(make_view(base, shape_, layout_));
  }

  /// The view's shape, less any broadcasting.
  const Shape& shape() const { return shape_; }

  Tensor new_buffer() const { return as_base(allocate_on(device_, {base_type_.dtype, {span()}})); }

  /// True if the view holds an element twice, as overlapping windows of `unfold` do.
  bool overlaps_itself() const { return overlaps_itself_; }

  /// The base's gradient, where each element gets the sum over all the places that it has in the view.
  Tensor add_up(const Tensor& gradient) const {
    const OnDeviceOf beside(gradient);
    const Tensor positions = as_base(arange(0, span()));
    const Tensor sums =
        index_add(zeros({span()}, base_type_.dtype), 0, flatten(within(positions)), flatten(gradient));
    return index_select(sums, 0, positions);
  }

  /// The view's part of `buffer`. If a write to `buffer` has been recorded, the result counts as stale, so it
  /// gets a gradient edge on first use.
  Tensor within(const Tensor& buffer) const {
    Tensor view = make_view(buffer, shape_, layout_);
    view.impl().base = buffer.shared_impl();
    return view;
  }

 private:
  /// How many elements of memory lie from the base's lowest address to its highest.
  int64_t span() const {
    const auto [first, last] = element_range(base_type_.shape.values(), base_strides_);
    return last - first;
  }
  Tensor as_base(const Tensor& memory) const {
    const int64_t first = element_range(base_type_.shape.values(), base_strides_).first;
    return make_view(memory, base_type_.shape, {base_strides_, -first});
  }

  bool overlaps_itself_;
  Type base_type_;
  Ints base_strides_;
  const Backend* device_;
  Shape shape_;
  Layout layout_;
};

class ViewStep final : public Step {
 public:
  ViewStep(const Tensor& view, Edge base) : Step({std::move(base)}), region_(view) {}

  std::string_view name() const override { return "view"; }

  Tensors backward(TensorList gradients, List<bool>) override {
    const Tensor gradient = sum_to_size(gradients[0], region_.shape());
    if (region_.overlaps_itself()) return {region_.add_up(gradient)};
    const Tensor buffer = zero_(region_.new_buffer());
    copy_(region_.within(buffer), gradient);
    return {buffer};
  }

 private:
  Region region_;
};

class WriteViewStep final : public Step {
 public:
  WriteViewStep(const Tensor& view, Edge base, Edge value)
      : Step({std::move(base), std::move(value)}), region_(view) {}

  std::string_view name() const override { return "copy_"; }

  Tensors backward(TensorList gradients, List<bool> needs) override {
    const Tensor buffer = copy_(region_.new_buffer(), gradients[0]);
    const Tensor written = region_.within(buffer);
    const Tensor value_gradient = needs[1] ? clone(written) : Tensor();
    zero_(written);
    return {buffer, value_gradient};
  }

 private:
  Region region_;
};

}  // namespace

Tensor whole_view(const Tensor& x) {
  Tensor view = alias(x);
  view.impl().base = x.impl().base ? x.impl().base : x.shared_impl();
  view.impl().revision = view.impl().base->revision;
  return view;
}

std::shared_ptr<Step> view_step(const Tensor& view, Edge base) {
  return make_step<ViewStep>(view, std::move(base));
}

std::shared_ptr<Step> write_view_step(const Tensor& view, Edge base, Edge value) {
  return make_step<WriteViewStep>(view, std::move(base), std::move(value));
}

}  // namespace ebb::autograd
