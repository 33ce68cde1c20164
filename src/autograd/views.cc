#include "autograd/views.h"

#include "core/check.h"
#include "core/overlap.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/reduction.h"
#include "ops/in_place.h"

namespace ebb::autograd {
namespace {

/// Where a view lies in its base. Backward puts a gradient in a buffer that is laid out as the base was, and
/// finds the view's part by the same strides. It does so with in-place operators, which are differentiable.
class Region {
 public:
  explicit Region(const Tensor& view) : shape_(view.shape()) {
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
  }

  /// The view's shape, less any broadcasting.
  const Shape& shape() const { return shape_; }

  Tensor new_buffer() const {
    const auto [first, last] = element_range(base_type_.shape.values(), base_strides_);
    return make_view(Tensor::allocate(base_type_.dtype, {last - first}), base_type_.shape,
                     {base_strides_, -first});
  }

  /// Stale from the start if a write to `buffer` has been recorded, so it finds its own history.
  Tensor within(const Tensor& buffer) const {
    Tensor view = make_view(buffer, shape_, layout_);
    view.impl().base = buffer.shared_impl();
    return view;
  }

 private:
  Type base_type_;
  Ints base_strides_;
  Shape shape_;
  Layout layout_;
};

class ViewStep final : public Step {
 public:
  ViewStep(const Tensor& view, Edge base) : Step({std::move(base)}), region_(view) {}

  std::string_view name() const override { return "view"; }

  Tensors backward(TensorList gradients, List<bool>) override {
    const Tensor buffer = zero_(region_.new_buffer());
    copy_(region_.within(buffer), sum_to_size(gradients[0], region_.shape()));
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
