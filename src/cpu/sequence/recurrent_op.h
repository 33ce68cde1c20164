#pragma once

#include "ops/sequence/recurrent.h"

namespace ebb {

/// kRecurrent in float32, for constant weights. In place of x it takes the gates' arguments from the input,
/// [steps, batch, gates * hidden], with neither `weight_ih` nor `bias_ih`. `weight_hh` is transposed and
/// packed into panels. Under Cell::kGruResetFirst, the third gate is a second such matrix after the first.
extern const Operator kPackedRecurrent;

/// Whether threads share a step. A smaller one finds its weights in one core's cache, and is over before a
/// second core could help.
constexpr bool shares_recurrent_step(int64_t batch, int64_t hidden, int64_t gates_width) {
  constexpr double kLeastMacs = 1 << 17;
  return static_cast<double>(batch) * static_cast<double>(hidden * gates_width) >= kLeastMacs;
}

}  // namespace ebb
