#include "ebb/tensor.h"

#include "core/check.h"
#include "core/layout.h"
#include "core/overlap.h"

namespace ebb {
namespace {

struct BorrowedStorage : detail::Storage {
  std::shared_ptr<void> owner;
};

}  // namespace

Tensor Tensor::allocate(DType dtype, IntList sizes) { return allocate_tensor({dtype, Ints(sizes)}); }

Tensor Tensor::borrow(void* data, DType dtype, IntList sizes, IntList strides, std::shared_ptr<void> owner) {
  require(strides.empty() || strides.size() == sizes.size(), "borrow: strides {} do not match the shape {}",
          strides, sizes);
  require(reinterpret_cast<uintptr_t>(data) % item_size(dtype) == 0,
          "borrow: the data is not aligned to the {} bytes of a {}", item_size(dtype), dtype);
  auto storage = std::make_shared<BorrowedStorage>();
  storage->owner = std::move(owner);
  Tensor result = make_tensor(storage, {dtype, Ints(sizes)}, strides);
  if (result.numel() == 0) return result;
  require(data != nullptr, "borrow: the data of a tensor of shape {} is null", sizes);

  // The storage spans every element, so with negative strides it starts before the first one.
  const auto [first, last] = element_range(sizes, result.strides());
  storage->data = static_cast<std::byte*>(data) + first * item_size(dtype);
  storage->bytes = (last - first) * item_size(dtype);
  result.impl().byte_offset = -first * item_size(dtype);
  return result;
}

void Tensor::require_numel(size_t count) const {
  require(numel() == static_cast<int64_t>(count), "a tensor of shape {} has {} elements, but {} {} expected",
          shape(), numel(), count, count == 1 ? "was" : "were");
}

detail::TensorImpl& Tensor::refuse_undefined() { fail("the tensor is undefined"); }

detail::TensorImpl& Tensor::refuse_without_data() const {
  fail(
      "cannot read the values of this {} tensor: inside a trace or vmap they do not exist yet, so they "
      "cannot choose a branch or become a number. Use tensor operators such as `where` instead",
      to_string(type_of(*this)));
}

void Tensor::refuse_axis(int64_t axis) const {
  fail("axis {} is out of range for the shape {}", axis, shape());
}

void Tensor::refuse_data(DType wanted) const {
  require(dtype() == wanted, "expected a {} tensor, found {}", wanted, dtype());
  fail("the CPU cannot read this {} tensor, which is on a GPU; copy it to the CPU first",
       to_string(type_of(*this)));
}

}  // namespace ebb
