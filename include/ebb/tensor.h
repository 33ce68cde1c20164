#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ebb/containers.h"
#include "ebb/dim.h"
#include "ebb/dtype.h"
#include "ebb/error.h"

namespace ebb {
class Backend;  // Private, so it is declared before the exported names.
}  // namespace ebb

#pragma GCC visibility push(default)

namespace ebb {

/// Where a tensor's elements lie, and where a model runs. See ebb/device.h.
enum class Device : uint8_t { kCpu, kCuda };

/// Not part of the API: visible only so that Tensor's accessors can be inline.
namespace detail {

struct Annotation;

struct Storage {
  std::byte* data = nullptr;
  int64_t bytes = 0;
  const Backend* device = nullptr;  ///< Whose memory `data` lies in. Null for that of the host.
  uint64_t version = 0;             ///< Counts in-place writes.
  bool writable = true;
  bool folded = false;  ///< Computed from constants inside a trace.
};

struct TensorImpl {
  DType dtype = DType::kFloat32;
  bool contiguous = true;
  Shape shape;
  Ints sizes;  ///< `shape` as integers. With `strides` and `numel`, set only if there is a storage.
  Ints strides;
  int64_t numel = 0;
  int64_t byte_offset = 0;
  std::shared_ptr<Storage> storage;     ///< Null if the tensor has a shape but no elements of its own.
  std::shared_ptr<Annotation> proxy;    ///< What it stands for in a trace or under vmap.
  std::shared_ptr<Annotation> history;  ///< Autograd's record.
  std::shared_ptr<TensorImpl> base;     ///< For a view, the tensor that owns the elements.
  /// Counts the in-place writes that replaced `history` or `proxy`. A view holds the count that it last saw
  /// on its base, so a difference means that its own are out of date.
  uint64_t revision = 0;
  void* handle = nullptr;  ///< The live Python object, if any.
};

}  // namespace detail

/// A strided array. Copies of a Tensor are the same tensor, and views share its elements.
class Tensor {
 public:
  /// An undefined tensor, which also stands for an omitted operand.
  Tensor() = default;
  explicit Tensor(std::shared_ptr<detail::TensorImpl> impl) : impl_(std::move(impl)) {}

  /// New, uninitialised, row-major elements.
  static Tensor allocate(DType dtype, IntList sizes);
  /// A tensor over the caller's memory, which `owner`, if given, keeps alive. `data` is aligned to one
  /// element. Strides count elements and may be zero or negative; none means row-major.
  static Tensor borrow(void* data, DType dtype, IntList sizes, IntList strides = {},
                       std::shared_ptr<void> owner = nullptr);
  /// A copy of `values`, in row-major order. Without `sizes` it has one axis.
  template <class T>
  static Tensor of(const std::vector<T>& values, IntList sizes) {
    Tensor result = allocate(dtype_of<T>(), sizes);
    result.require_numel(values.size());
    std::copy(values.begin(), values.end(), result.data<T>());
    return result;
  }
  template <class T>
  static Tensor of(const std::vector<T>& values) {
    return of(values, {static_cast<int64_t>(values.size())});
  }

  bool defined() const { return impl_ != nullptr; }
  explicit operator bool() const { return defined(); }
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }

  DType dtype() const { return impl().dtype; }
  const Shape& shape() const { return impl().shape; }
  int64_t rank() const { return shape().rank(); }
  /// The size of an axis, counted from the end if negative. `extent` may be symbolic; `size` then throws.
  const Dim& extent(int64_t axis) const { return shape()[checked(axis)]; }
  int64_t size(int64_t axis) const { return extent(axis).value(); }
  int64_t numel() const { return has_data() ? impl_->numel : shape().numel().value(); }
  int64_t nbytes() const { return numel() * item_size(dtype()); }

  /// False for a tensor that only stands for elements, as in a trace. The rest of this group then throws.
  bool has_data() const { return impl_ && impl_->storage; }
  const Ints& sizes() const { return stored().sizes; }
  const Ints& strides() const { return stored().strides; }
  int64_t stride(int64_t axis) const { return strides()[checked(axis)]; }
  bool is_contiguous() const { return stored().contiguous; }
  /// The address of the first element, in the memory of the tensor's device. `data` throws unless that is the
  /// CPU.
  std::byte* bytes() const { return stored().storage->data + impl_->byte_offset; }
  template <class T>
  T* data() const {
    constexpr DType kWanted = dtype_of<std::remove_const_t<T>>();
    if (dtype() != kWanted || stored().storage->device) refuse_data(kWanted);
    return reinterpret_cast<T*>(bytes());
  }

  /// The only element, or all of them in row-major order, converted to T.
  template <class T>
  T item() const {
    require_numel(1);
    T value;
    read_as(dtype_of<T>(), &value);
    return value;
  }
  template <class T>
  std::vector<T> to_vector() const {
    std::vector<T> values(static_cast<size_t>(numel()));
    read_as(dtype_of<T>(), values.data());
    return values;
  }

  bool requires_grad() const;
  const Tensor& requires_grad_(bool requires_grad = true) const;
  /// The accumulated gradient of a leaf; undefined before the first `backward`.
  Tensor grad() const;
  void backward(const Tensor& gradient = {}, bool retain_graph = false, bool create_graph = false) const;
  /// The same elements, cut off from autograd.
  Tensor detach() const;

  detail::TensorImpl& impl() const { return impl_ ? *impl_ : refuse_undefined(); }
  const std::shared_ptr<detail::TensorImpl>& shared_impl() const { return impl_; }

 private:
  const detail::TensorImpl& stored() const { return has_data() ? *impl_ : refuse_without_data(); }
  size_t checked(int64_t axis) const {
    if (axis < -rank() || axis >= rank()) refuse_axis(axis);
    return static_cast<size_t>(axis < 0 ? axis + rank() : axis);
  }
  void require_numel(size_t count) const;
  void read_as(DType dtype, void* destination) const;
  [[noreturn]] static detail::TensorImpl& refuse_undefined();
  [[noreturn]] detail::TensorImpl& refuse_without_data() const;
  [[noreturn]] void refuse_axis(int64_t axis) const;
  [[noreturn]] void refuse_data(DType wanted) const;

  std::shared_ptr<detail::TensorImpl> impl_;
};

using Tensors = std::vector<Tensor>;
using TensorList = List<Tensor>;
/// Tensors by name, in a meaningful order.
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

}  // namespace ebb

#pragma GCC visibility pop
