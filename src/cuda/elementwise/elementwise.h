#pragma once

#include "cuda/common/faults.h"
#include "cuda/common/strided.h"
#include "ops/elementwise/function.h"

namespace ebb::cuda {

/// Elementwise functions of float32 and bool, as a list that one kernel steps through. A single function is a
/// chain too, so fusing changes no bit. Values are numbered: the inputs, the constants, and the steps'
/// results.
struct Chain {
  static constexpr int kMaxInputs = 7;
  static constexpr int kMaxConstants = 8;
  static constexpr int kMaxSteps = 10;
  static constexpr int kMaxArguments = 6;

  struct Step {
    Function function;
    uint8_t arguments[kMaxArguments];
    float alpha, beta;
  };

  int inputs = 0, constant_count = 0, step_count = 0;
  float constants[kMaxConstants] = {};
  Step steps[kMaxSteps] = {};  ///< The last one gives the output.
};

/// Operand 0 is the output, and the inputs follow. It may be the very same memory as one of them.
struct ChainCall {
  Chain chain;
  Array operands[1 + Chain::kMaxInputs];
  Strided<1 + Chain::kMaxInputs> loop;
};
void run(const ChainCall& call);

/// One function of float64, integers or bools, with operands as in a ChainCall.
struct WideCall {
  static constexpr int kMaxInputs = 4;

  Function function;
  double alpha, beta;
  int inputs;
  Array operands[1 + kMaxInputs];
  Strided<1 + kMaxInputs> loop;
  Faults faults;
};
void run(const WideCall& call);

}  // namespace ebb::cuda
