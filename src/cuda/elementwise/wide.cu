#include "cuda/common/launch.h"
#include "cuda/common/numbers.h"
#include "cuda/elementwise/elementwise.h"
#include "cuda/elementwise/functions.h"

namespace ebb::cuda {
namespace {

struct OfDoubles : WideCall {
  struct One {
    double lane[1];
  };

  __device__ void operator()(int64_t item) const {
    const auto at = loop.locate(item);
    const auto argument = [&](int k) -> One {
      if (k >= inputs) return {};
      const Array& x = operands[1 + k];
      return {x.dtype == DType::kBool ? element<uint8_t>(x.data, at[1 + k])
                                      : element<double>(x.data, at[1 + k])};
    };
    const double result = functions::of_reals(function, alpha, beta, argument).lane[0];
    if (operands[0].dtype == DType::kBool) {
      element<uint8_t>(operands[0].data, at[0]) = result != 0;
    } else {
      element<double>(operands[0].data, at[0]) = result;
    }
  }
};

template <class T>
struct OfIntegers : WideCall {
  __device__ void operator()(int64_t item) const {
    const auto at = loop.locate(item);
    const auto argument = [&](int k) { return k < inputs ? load<T>(operands[1 + k], at[1 + k]) : 0; };
    const T a = argument(0), b = argument(1), c = argument(2);
    const bool is_undefined = b == 0 && functions::divides(function);
    if (is_undefined) report(faults, Fault::kDivisionByZero);
    store(operands[0], at[0], is_undefined ? 0 : functions::of_integers(function, a, b, c));
  }
};

}  // namespace

void run(const WideCall& call) {
  switch (call.operands[call.inputs].dtype) {
    case DType::kFloat64: return launch_threads(call.loop.count, OfDoubles{call});
    case DType::kUInt64: return launch_threads(call.loop.count, OfIntegers<uint64_t>{call});
    default: return launch_threads(call.loop.count, OfIntegers<int64_t>{call});
  }
}

}  // namespace ebb::cuda
