"""The small classes that the extension module needs before it can load."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, SupportsIndex, overload

printed_package = "ebb"  # What dtypes and sizes call their package. `ebb.torch.install` changes it.


class Error(RuntimeError):
    """Every failure that Ebb reports."""

    __module__ = "ebb"


class IndexingError(Error, IndexError):
    """A subscript that does not fit the tensor."""


class OutOfMemoryError(Error, MemoryError):
    """The system refused memory. Models and tensors stay usable."""

    __module__ = "ebb"


class Size(tuple[int, ...]):
    """The shape of a tensor."""

    __slots__ = ()
    __module__ = "ebb"

    def numel(self) -> int:
        return math.prod(self)

    @overload
    def __getitem__(self, key: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> Size: ...
    def __getitem__(self, key: SupportsIndex | slice) -> int | Size:
        return Size(tuple.__getitem__(self, key)) if isinstance(key, slice) else tuple.__getitem__(self, key)

    def __add__(self, other: tuple[Any, ...]) -> Size:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: tuple[Any, ...]) -> Size:
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, count: SupportsIndex) -> Size:
        return Size(tuple.__mul__(self, count))

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"{printed_package}.Size({list(self)})"


class dtype:
    """An element type. There is one object for each, such as `ebb.float32`."""

    __module__ = "ebb"

    def __init__(self, name: str, itemsize: int) -> None:
        self._name = name
        self.itemsize = itemsize
        self.is_floating_point = "float" in name
        self.is_signed = not name.startswith(("uint", "bool"))
        self.is_complex = "complex" in name

    def to_real(self) -> dtype:
        return self if not self.is_complex else float32 if self is complex64 else float64

    def to_complex(self) -> dtype:
        return complex128 if self in (float64, complex128) else complex64

    def __repr__(self) -> str:
        return f"{printed_package}.{self._name}"

    def __reduce__(self) -> str:
        return self._name


DTYPES = (  # In the order of ebb::DType.
    bool_ := dtype("bool", 1),
    int8 := dtype("int8", 1),
    int16 := dtype("int16", 2),
    int32 := dtype("int32", 4),
    int64 := dtype("int64", 8),
    uint8 := dtype("uint8", 1),
    uint16 := dtype("uint16", 2),
    uint32 := dtype("uint32", 4),
    uint64 := dtype("uint64", 8),
    float16 := dtype("float16", 2),
    bfloat16 := dtype("bfloat16", 2),
    float32 := dtype("float32", 4),
    float64 := dtype("float64", 8),
)
# The engine does not know these. `_complex` keeps their elements as pairs of floats.
complex64, complex128 = dtype("complex64", 8), dtype("complex128", 16)


default_float = float32  # `set_default_dtype` changes it.


# Python's own types stand for dtypes too.
PYTHON_TYPES: dict[object, dtype] = {bool: bool_, int: int64, float: float64, complex: complex128}


def default_dtype() -> dtype:
    return default_float


class _Constant:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"{printed_package}.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class memory_format(_Constant):
    """An order of axes in memory. There is one object for each, such as `ebb.channels_last`."""

    __module__ = "ebb"


class layout(_Constant):
    """How a tensor keeps its elements."""

    __module__ = "ebb"


strided = layout("strided")
contiguous_format = memory_format("contiguous_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")
preserve_format = memory_format("preserve_format")


class finfo:
    """The limits of a floating dtype."""

    def __init__(self, type: dtype | None = None) -> None:
        type = (type or default_float).to_real()
        if not type.is_floating_point:
            raise TypeError(f"finfo: {type} is not a floating dtype; use iinfo")
        digits, top = {float16: (10, 15), bfloat16: (7, 127), float32: (23, 127), float64: (52, 1023)}[type]
        self.bits, self.dtype = 8 * type.itemsize, type._name
        self.resolution = 10.0 ** -int(digits * math.log10(2))
        self.eps = math.ldexp(1, -digits)
        self.max = math.ldexp(2 - self.eps, top)
        self.min = -self.max
        self.tiny = self.smallest_normal = math.ldexp(1, 1 - top)


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        if type.is_floating_point or type.is_complex or type is bool_:
            raise TypeError(f"iinfo: {type} is not an integer dtype")
        self.bits = 8 * type.itemsize
        self.min = -(1 << self.bits - 1) if type.is_signed else 0
        self.max = self.min + (1 << self.bits) - 1


@dataclass(frozen=True, init=False)
class device:
    """A place for tensors. Any can be named, but only the CPU and one CUDA device can be used."""

    type: str
    index: int | None

    def __init__(self, type: str | device = "cpu", index: int | None = None) -> None:
        kind, colon, number = str(type).partition(":")
        if kind not in ("cpu", "cuda", "meta", "mps", "xpu") or (colon and not number.isdecimal()):
            raise Error(f'device {type!r} is not supported; expected "cpu" or "cuda"')
        vars(self).update(type=kind, index=int(number) if colon else index)

    def __enter__(self) -> device:
        from ebb._devices import enter_default

        enter_default(self)
        return self

    def __exit__(self, *exception: object) -> None:
        from ebb._devices import leave_default

        leave_default()

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"


CPU = device()
Device = str | device | int | None
