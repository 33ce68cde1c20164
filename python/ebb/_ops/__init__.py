"""PyTorch's functions on tensors, by family, composed of the operators that the extension module has.

A name in a family's `__all__` becomes `ebb.name`, and a method of Tensor unless `_methods` excludes it.
"""

import sys
from types import ModuleType

from ebb._lazy import moved_to
from ebb._ops import (
    arguments,
    complexes,
    elementwise,
    gamma,
    indexing,
    matrices,
    probability,
    products,
    reductions,
    sampling,
    shapes,
    signals,
    sorting,
    statistics,
    strided,
)

FAMILIES = (
    complexes, elementwise, gamma, indexing, matrices, probability, products, reductions, sampling, shapes,
    signals, sorting, statistics, strided,
)  # fmt: skip

# Users' pickles name the modules that these functions and classes were in before.
for _name in ("ebb._embedding", "ebb._math", "ebb._shapes", "ebb._statistics", "ebb._storage"):
    sys.modules[_name] = ModuleType(_name)
    vars(sys.modules[_name]).update(__getattr__=moved_to("ebb"), Selected=arguments.Selected)
