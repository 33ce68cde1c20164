#include "kernels/gates.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gates.cc"
#include <hwy/foreach_target.h>

#include "kernels/dispatch.h"
#include "kernels/real-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {

template <class T>
HWY_INLINE void run_gates(const Gates<T> gates) {
  const auto zero = real::constant<T>(0);
  const auto low = real::constant<T>(-gates.clip);
  const auto high = real::constant<T>(gates.clip);
  const auto clipped = [&](auto x) EBB_LAMBDA { return real::at_most(real::at_least(x, low), high); };
  real::for_each<T>(gates.hidden, [&](int64_t i, auto at) EBB_LAMBDA {
    const auto part = [&](const T* all, int64_t gate)
                          EBB_LAMBDA { return at.load(all + gate * gates.hidden + i); };
    const auto argument = [&](int64_t gate) EBB_LAMBDA {
      return part(gates.from_input, gate) + part(gates.from_state, gate);
    };
    const auto open = [&](int64_t gate, int64_t peephole, auto cell) EBB_LAMBDA {
      return real::sigmoid(clipped(gates.peepholes ? argument(gate) + part(gates.peepholes, peephole) * cell
                                                   : argument(gate)));
    };
    auto h = at.load(gates.h + i);
    switch (gates.step) {
      case GateStep::kTanh: h = real::tanh(clipped(argument(0))); break;
      case GateStep::kRelu: h = real::at_least(clipped(argument(0)), zero); break;
      case GateStep::kGruReset: at.store(h * real::sigmoid(clipped(argument(0))), gates.c + i); break;
      case GateStep::kGru:
      case GateStep::kGruFinish: {
        auto remembered = part(gates.from_state, 2);
        if (gates.step == GateStep::kGru) remembered = remembered * real::sigmoid(clipped(argument(0)));
        const auto candidate = real::tanh(clipped(part(gates.from_input, 2) + remembered));
        h = candidate + real::sigmoid(clipped(argument(1))) * (h - candidate);
        break;
      }
      case GateStep::kLstm: {
        const auto before = at.load(gates.c + i);
        const auto c = open(1, 1, before) * before + open(0, 0, before) * real::tanh(clipped(argument(2)));
        at.store(c, gates.c + i);
        h = open(3, 2, c) * real::tanh(c);
        break;
      }
    }
    at.store(h, gates.h + i);
  });
}

void run_float_gates(const Gates<float>& gates) { run_gates(gates); }
void run_double_gates(const Gates<double>& gates) { run_gates(gates); }

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

void apply_gates(const Gates<float>& gates) { EBB_DISPATCH(run_float_gates)(gates); }

void apply_gates(const Gates<double>& gates) { EBB_DISPATCH(run_double_gates)(gates); }

}  // namespace ebb::kernels
#endif
