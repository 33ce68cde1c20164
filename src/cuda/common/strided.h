#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "core/portable.h"
#include "ebb/dtype.h"

// Where the elements of operands lie, in the form that kernels take.
namespace ebb::cuda {

/// Where an operand's first element is, on the device.
struct Array {
  std::byte* data = nullptr;
  DType dtype = DType::kFloat32;
};

inline intptr_t bits_of(const void* address) { return reinterpret_cast<intptr_t>(address); }

/// Divides by multiplying, as Granlund and Montgomery do, since a GPU has no instruction for integer
/// division.
class Divider {
  using Wide = unsigned __int128;

 public:
  Divider() = default;
  /// Zero counts as one.
  explicit Divider(int64_t divisor)
      : divisor_(divisor > 0 ? divisor : 1), shift_(std::bit_width(static_cast<uint64_t>(divisor_ - 1))) {
    factor_ = static_cast<uint64_t>((((Wide{1} << shift_) - divisor_) << 64) / divisor_) + 1;
  }

  EBB_PORTABLE int64_t value() const { return divisor_; }
  /// For any n that is not negative.
  EBB_PORTABLE int64_t quotient(int64_t n) const {
    const auto bits = static_cast<uint64_t>(n);
    return static_cast<int64_t>((static_cast<uint64_t>(Wide{bits} * factor_ >> 64) + bits) >> shift_);
  }
  /// Returns the remainder, and leaves the quotient in n.
  EBB_PORTABLE int64_t split(int64_t& n) const {
    const int64_t whole = n;
    n = quotient(whole);
    return whole - n * divisor_;
  }

 private:
  int64_t divisor_ = 1;
  uint64_t factor_ = 1;
  uint64_t shift_ = 0;
};

/// The most axes that a kernel walks, after those that can be merged have been.
inline constexpr int kMaxAxes = 12;

template <int kOperands>
struct Offsets {
  int64_t of[kOperands];

  EBB_PORTABLE int64_t operator[](int operand) const { return of[operand]; }
};

/// A walk over operands of one shape, with the innermost axis first. `Loop` makes one.
template <int kOperands>
struct Strided {
  int64_t count = 1;
  int rank = 1;
  Divider sizes[kMaxAxes];
  Offsets<kOperands> strides[kMaxAxes] = {};  ///< In bytes.

  EBB_PORTABLE Offsets<kOperands> locate(int64_t index) const {
    Offsets<kOperands> offsets{};
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t position = axis + 1 < rank ? sizes[axis].split(index) : index;
      for (int k = 0; k < kOperands; ++k) offsets.of[k] += position * strides[axis][k];
    }
    return offsets;
  }

  /// Whether every run of the innermost axis starts at a multiple of `bytes`.
  bool is_aligned(int operand, intptr_t start, int64_t bytes) const {
    for (int axis = 1; axis < rank; ++axis) start |= strides[axis][operand];
    return start % bytes == 0;
  }

  /// Makes each step along the innermost axis cover so many elements. The last may cover fewer.
  void step_by(int64_t elements) {
    const int64_t size = sizes[0].value();
    sizes[0] = Divider((size + elements - 1) / elements);
    count = count / size * sizes[0].value();
    for (int64_t& stride : strides[0].of) stride *= elements;
  }
};

}  // namespace ebb::cuda
