"""One table of samples per operator family. Each module here lists `SAMPLES`.

tests/ops/test_samples.py runs every check on every sample, and the operator benchmark times them.
"""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import ml_dtypes
import numpy as np

FLOATING = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
NUMBERS = INTEGERS + FLOATING
ANY = ("bool", *NUMBERS)


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


class Input:
    """Random values in [low, high). Without a dtype of its own, it takes the one under test."""

    def __init__(self, *shape, low=-2, high=2, dtype=None):
        self.shape, self.low, self.high, self.dtype, self.values = shape, low, high, dtype, None

    @classmethod
    def of(cls, values, dtype=None):
        """Exactly these values."""
        self = cls(*np.shape(values), dtype=dtype)
        self.values = np.asarray(values)
        return self

    def array(self, dtype, rng, shape=None):
        dtype = self.dtype or dtype
        shape = self.shape if shape is None else shape
        if self.values is not None:
            values = np.resize(self.values, shape)
        elif dtype == "bool":
            values = rng.random(shape) < 0.5 if self.low <= 0 else np.ones(shape)
        elif dtype in FLOATING:
            values = rng.uniform(self.low, self.high, shape)
        else:
            low = max(int(np.ceil(self.low)), np.iinfo(dtype).min)
            values = rng.integers(low, max(int(np.ceil(self.high)), low + 1), shape)
        with np.errstate(all="ignore"):
            return np.asarray(values).astype(numpy_dtype(dtype))


@dataclass
class Sample:
    # The operators that it covers, as their descriptors name them. It must really call them.
    operators: str | Sequence[str]
    # `call(torch, *inputs)`, where `torch` is Ebb, or PyTorch for the reference. It gives tensors.
    call: Callable
    inputs: Sequence[Input]
    _: KW_ONLY
    # Stands in for `call` under PyTorch, where the two differ.
    reference: Callable | None = None
    # Those that work. The others must raise.
    dtypes: Sequence[str] = FLOATING
    # The highest order to compare with finite differences.
    derivatives: int = 2
    # `inputs[0].method(*inputs[1:], *args)` must agree, and so must its in-place form, if there is one.
    method: str | None = None
    args: Sequence = ()
    # PyTorch draws other numbers, so only shapes and dtypes are compared with it.
    random: bool = False
    # Whether it works in a trace, and there with a symbol as the first size of the first input.
    traced: bool = True
    symbolic: bool = True
    batched: bool = True
    # Whether to try it with that first size, and those equal to it in other inputs, set to zero.
    empty: bool = True
    # The inputs' shapes for the benchmark.
    bench: Sequence[Sequence[int]] | None = None

    @property
    def names(self):
        return (self.operators,) if isinstance(self.operators, str) else tuple(self.operators)

    @property
    def usual_dtype(self):
        return (
            "float32" if "float32" in self.dtypes else "int64" if "int64" in self.dtypes else self.dtypes[0]
        )

    def arrays(self, dtype, seed=0, shapes=None):
        rng = np.random.default_rng(seed)
        return [x.array(dtype, rng, shapes and tuple(shapes[i])) for i, x in enumerate(self.inputs)]


def all_samples():
    """Every sample, by a name that gives its family, its place in the table and its first operator."""
    found = {}
    for family in pkgutil.iter_modules(__path__):
        for i, sample in enumerate(importlib.import_module(f"{__name__}.{family.name}").SAMPLES):
            found["-".join([family.name, str(i), *sample.names[:1]])] = sample
    return found
