#pragma once

#include "ebb/ops/products.h"
#include "kernels/panel.h"
#include "ops/operator.h"

namespace ebb {

/// [..., m, k] by [..., k, n]; the leading axes broadcast.
extern const Operator kMatmul;
/// x [..., k], a weight [n, k] and an optional bias [n].
extern const Operator kLinear;

/// A float32 matrix [k, n] as panels for the active instruction set. The result is [k, n rounded up].
extern const Operator kPackMatrix;

struct FusedLinearAttrs {
  int64_t columns = 0;
  bool is_packed = false;
  kernels::Activation activation;
  kernels::Join join = kernels::Join::kAddBefore;

  bool operator==(const FusedLinearAttrs&) const = default;
};

/// What the passes make of products with a matrix. It has no gradient.
extern const Operator kFusedLinear;

/// The operands of kFusedLinear by name. `matrix` and `bias` are float32 even if x is of a half type.
struct FusedLinear {
  Tensor x;
  Tensor matrix;  ///< [k, columns], or that packed.
  Tensor bias;
  Tensor other;  ///< Of the result's type; joins as the attributes say.
  FusedLinearAttrs attrs;

  static FusedLinear of(Operands in, const Attributes& attrs);
  Tensor operator()() const;
};

OperatorList products_operators();

}  // namespace ebb
