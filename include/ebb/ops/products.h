#pragma once

#include <optional>
#include <string_view>

#include "ebb/tensor.h"

#pragma GCC visibility push(default)

namespace ebb {

/// NumPy's matmul: leading axes broadcast, and either operand may be a vector.
Tensor matmul(const Tensor& a, const Tensor& b);
/// x times the transpose of `weight`, plus `bias`.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});
Tensor einsum(std::string_view equation, TensorList operands);

/// A boolean mask is true where attention is allowed; a floating one is added to the scores.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask = {}, double dropout_p = 0,
                                    bool is_causal = false, std::optional<double> scale = {},
                                    bool enable_gqa = false);

}  // namespace ebb

#pragma GCC visibility pop
