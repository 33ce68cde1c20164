#pragma once

#include <array>

#include "core/check.h"
#include "cuda/common/faults.h"
#include "cuda/common/strided.h"
#include "cuda/common/tables.h"
#include "cuda/context.h"
#include "ops/rules.h"

// From tensors to what kernels take.
namespace ebb::cuda {

/// Null for an undefined tensor.
template <class T = std::byte>
T* address_of(const Tensor& x) {
  return x ? reinterpret_cast<T*>(x.bytes()) : nullptr;
}
inline Array array_of(const Tensor& x) { return x ? Array{x.bytes(), x.dtype()} : Array{}; }
inline Faults faults_of(const Call& call) { return {fault_record(), call.op.name.data()}; }

/// The strides of x when it is broadcast to `rank` axes.
Ints broadcast_strides(const Tensor& x, size_t rank);
/// A view of `length` positions of an axis.
Tensor part_of(const Tensor& x, int64_t axis, int64_t start, int64_t length, int64_t step = 1);

/// Collects the operands of a `Strided`. The first one's strides order the axes, so that neighbouring threads
/// reach its neighbouring elements, and axes merge wherever all operands allow.
class Loop {
 public:
  static constexpr int kMaxOperands = 8;

  explicit Loop(IntList sizes);

  /// Adds an operand, broadcast to the loop's sizes.
  Loop& add(const Tensor& x) { return add(broadcast_strides(x, axes_.size()), item_size(x.dtype())); }
  /// Adds an operand with one stride for each axis, counted in items of `item_bytes`.
  Loop& add(IntList strides, int64_t item_bytes);

  template <int kOperands>
  Strided<kOperands> finish() {
    simplify();
    Strided<kOperands> result;
    result.rank = static_cast<int>(axes_.size());
    for (int axis = 0; axis < result.rank; ++axis) {
      result.count *= axes_[axis].size;
      result.sizes[axis] = Divider(axes_[axis].size);
      std::copy_n(axes_[axis].strides.begin(), kOperands, result.strides[axis].of);
    }
    return result;
  }

 private:
  struct Axis {
    int64_t size;
    std::array<int64_t, kMaxOperands> strides = {};
  };

  void simplify();

  SmallVector<Axis, 6> axes_;
  size_t operands_ = 0;
};

/// For a loop that only moves elements between its first two operands: has it move several at a time where it
/// can, and returns the bytes of one move. `starts` is the bitwise or of all addresses that the two start at.
template <int kOperands>
int widen_moves(Strided<kOperands>& loop, int64_t item_bytes, intptr_t starts) {
  constexpr int64_t kWidestMove = 16;
  for (; item_bytes < kWidestMove; item_bytes *= 2) {
    const Offsets<kOperands>& inner = loop.strides[0];
    bool can_double = loop.sizes[0].value() % 2 == 0 && inner[0] == item_bytes && inner[1] == item_bytes &&
                      loop.is_aligned(0, starts, 2 * item_bytes) &&
                      loop.is_aligned(1, starts, 2 * item_bytes);
    for (int k = 2; k < kOperands; ++k) can_double &= inner[k] == 0;
    if (!can_double) break;
    loop.step_by(2);
  }
  return static_cast<int>(item_bytes);
}

/// Divides a kernel's scratch into parts. A scratch rule takes the same parts as its kernel, from no memory.
class Scratch {
 public:
  explicit Scratch(const Call& call) : base_(round_up(bits_of(call.scratch), kBoundary)) {}

  template <class T = std::byte>
  T* take(int64_t count) {
    const intptr_t start = base_ + taken_;
    taken_ += round_up(count * int64_t{sizeof(T)}, kBoundary);
    return reinterpret_cast<T*>(start);  // NOLINT(*-int-to-ptr)
  }
  /// Empty `strides` means row-major.
  Tensor take_tensor(DType dtype, IntList sizes, Ints strides = {});

  int64_t bytes() const { return taken_ > 0 ? taken_ + kBoundary : 0; }

 private:
  static constexpr int64_t kBoundary = 256;  ///< cuBLAS asks this of a workspace.

  intptr_t base_;
  int64_t taken_ = 0;
};

/// A kernel from a class that works a call out in its constructor, which takes its parts of the scratch and
/// reads no address, and queues it in `run`.
template <class Job>
constexpr Kernel with_scratch(Kernel kernel = {}) {
  kernel.run = [](const Call& call) {
    Scratch scratch(call);
    Job(call, scratch).run(call);
  };
  kernel.scratch = [](const Call& call) {
    Scratch scratch(call);
    [[maybe_unused]] const Job job(call, scratch);
    return scratch.bytes();
  };
  return kernel;
}

}  // namespace ebb::cuda
