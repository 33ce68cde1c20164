#pragma once

#include "ebb/nn/embedding_bag.h"

namespace ebb::nn {

/// `requires_grad_` for a table. The gradient of an 8-bit one is that of the numbers which it stands for.
void require_table_grad(const Tensor& table);

}  // namespace ebb::nn
