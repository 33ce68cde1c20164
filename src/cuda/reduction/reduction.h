#pragma once

#include "cuda/common/strided.h"
#include "cuda/reduction/split.h"

namespace ebb::cuda {

/// A reduction over any axes. As on the CPU, floating totals are kept in float64.
struct Reduce {
  enum Kind : uint8_t { kSum, kProduct, kMax, kMin, kSquares, kDot, kArgmax, kArgmin };
  enum Operand : uint8_t { kX, kOther, kOut };

  Kind kind = kSum;
  bool averages = false;
  Array x;
  std::byte* other = nullptr;   ///< For kDot, the sum of (x - center) * other.
  std::byte* center = nullptr;  ///< For kSquares and kDot. It is laid out like `out`, and null means zeros.
  Array out;
  Strided<3> kept;
  Strided<2> reduced;
  Split split;
  std::byte* scratch = nullptr;
};
void run(const Reduce& reduce);

/// Running totals along one axis. The operands of `lines` and `steps` are the output, x and the factors.
struct Scan {
  /// kRecurrence is h[i] = x[i] + factors[i] h[i - 1].
  enum Kind : uint8_t { kSum, kProduct, kRecurrence };

  Kind kind = kSum;
  Array out, x, factors;
  Strided<3> lines;
  int64_t length = 0;
  Offsets<3> steps = {};
};
void run(const Scan& scan);

/// The running sums of `length` adjacent integers or bools.
void running_sums(Array x, int64_t length, int64_t* sums);

}  // namespace ebb::cuda
