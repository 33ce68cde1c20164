#pragma once

#include "cpu/products/panel.h"
#include "cpu/scratch_layout.h"
#include "cpu/spatial/geometry.h"
#include "ops/operator.h"

namespace ebb {

/// A product with a matrix that is not stored as float32. The terms are those of cpu/products/panel.h. A
/// thread decodes a *strip* of the matrix's columns, a chain at a time, and turns it into float32 panels.
///
/// Input 0 of the call is the left operand, and its output is the result. Both are row-major.
class StripProduct {
 public:
  static constexpr int64_t kChain = 256;

  /// Gives the matrix's elements for some steps and columns, for which it may use `buffer`.
  using Decode =
      FunctionRef<kernels::Matrix(kernels::Interval steps, kernels::Interval columns, float* buffer)>;

  /// A strip has `strip` columns, and `tile` steps of it are decoded at a time. `tile` divides kChain.
  StripProduct(const Call& call, int64_t strip, int64_t tile);

  int64_t scratch_bytes() const;
  /// `addend` may be undefined, or lie in the result's place.
  void run(const Tensor& addend, Decode decode) const;

 private:
  int64_t shares_of_rows(int64_t strips) const;
  void compute(kernels::Interval rows, kernels::Interval columns, const Tensor& addend, Decode decode,
               int worker) const;
  void fill_panels(kernels::Interval steps, kernels::Interval columns, Decode decode, int worker) const;

  const Call& call_;
  kernels::ScratchLayout layout_;
  int64_t depth_, columns_, rows_, strip_, tile_;
  int64_t decoded_, panels_;  ///< In the scratch.
};

}  // namespace ebb
