// The settings that choose dtypes: the default one, and autocast.

#include <nanobind/stl/optional.h>

#include "bindings.h"
#include "operators/autocast.h"
#include "ops/elementwise/default_float.h"

namespace ebb::python {

EBB_BINDINGS(m) {
  m.def("set_default_float", &set_default_float);
  m.def("autocast_dtype", [] { return autocast_dtype(); });
  m.def("set_autocast_dtype", [](std::optional<DType> dtype) { autocast_dtype() = dtype; }, "dtype"_a.none());
  m.def("autocast_operand", [](const Tensor& x) {
    const std::optional<DType> lower = autocast_dtype();
    return lower ? autocast_operand(x, *lower) : x;
  });
}

}  // namespace ebb::python
