#pragma once

#include "bindings.h"
#include "formats/composite.h"

// Strings, sequences and maps as Python has them: arrays of str, lists of arrays, dicts, and lists of dicts.
namespace ebb::python {

/// The value for one of a model's `inputs`.
Composite to_composite(nb::handle value, const Port& port, const std::vector<TensorInfo>& inputs);
/// Every part must be row-major.
nb::object from_composite(const Composite& value);

}  // namespace ebb::python
