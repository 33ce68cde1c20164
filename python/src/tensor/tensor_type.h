#pragma once

#include "bindings.h"

namespace ebb::python {

void add_tensor_type(nb::module_& m);

/// x[key] and x[key] = value.
Tensor get_item(const Tensor& x, nb::handle key);
void set_item(const Tensor& x, nb::handle key, nb::handle value);

/// The only element of x, as a Python bool, int or float.
nb::object item(const Tensor& x);

}  // namespace ebb::python
