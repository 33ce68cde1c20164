#pragma once

#include <cstdint>

// What a recurrent cell does after its two products, for one sequence at one step.
namespace ebb::kernels {

enum class GateStep : uint8_t {
  kTanh,
  kRelu,
  kGru,
  kGruReset,   ///< Only writes the state times the reset gate to `c`.
  kGruFinish,  ///< Like kGru, where the reset gate has been applied before the product.
  kLstm,
};

template <class T>
struct Gates {
  GateStep step;
  int64_t hidden;
  const T* from_input;  ///< The gates' arguments come in these two parts, each [gates * hidden].
  const T* from_state;
  const T* peepholes;  ///< Null if there are none.
  double clip;         ///< Infinity if there is none.
  T* h;                ///< The state, updated in place.
  T* c;
};

void apply_gates(const Gates<float>& gates);
void apply_gates(const Gates<double>& gates);

}  // namespace ebb::kernels
