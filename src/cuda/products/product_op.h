#pragma once

#include <optional>

#include "cuda/common/operands.h"
#include "cuda/products/blas.h"

namespace ebb::cuda {

struct ProductAttrs {
  Precision precision;

  bool operator==(const ProductAttrs&) const = default;
};

/// kMatmul of float32, with ProductAttrs and a third input: a bias for each column, which may be undefined.
extern const Operator kBiasedProduct;

/// [..., m, k] by [..., k, n] into a row-major result. An operand whose strides cuBLAS cannot take is first
/// copied to the scratch.
class Product {
 public:
  Product(Tensor a, Tensor b, Tensor out, Precision precision, Scratch& scratch);

  /// `bias` is dense, or undefined.
  void run(const Tensor& bias) const;

 private:
  void multiply_plainly() const;
  bool multiply_by_blas(const Tensor& bias) const;

  Tensor a_, b_, out_;
  Tensor a_copy_, b_copy_;
  std::optional<BlasProduct> blas_;
  std::byte* workspace_ = nullptr;
};

}  // namespace ebb::cuda
