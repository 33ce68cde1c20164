#pragma once

#include "bindings.h"

// A hook often refers back to its tensor, as a module's method does to the module's weight. Python's
// collector can free such a cycle only if it is told that the tensor refers to the hook.
namespace ebb::python {

/// For `tp_traverse` and `tp_clear`. Both leave the hooks alone while a recorded graph could still call them.
int visit_hooks(const Tensor& x, visitproc visit, void* arg);
void drop_hooks(const Tensor& x);

}  // namespace ebb::python
