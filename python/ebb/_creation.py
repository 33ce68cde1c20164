"""Making tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ebb import _ebb
from ebb._devices import moved
from ebb._ebb import Tensor
from ebb._layout import arranged_like
from ebb._lazy import complex_package
from ebb._types import (
    PYTHON_TYPES,
    Device,
    Error,
    Size,
    bfloat16,
    bool_,
    default_dtype,
    dtype,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
)
from ebb._types import memory_format as Format

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "arange", "as_tensor", "asarray", "empty", "empty_like",
    "empty_permuted", "empty_strided", "eye", "from_dlpack", "from_numpy", "frombuffer", "full", "full_like",
    "linspace", "logspace", "ones", "ones_like", "scalar_tensor", "tensor", "tril_indices", "triu_indices",
    "zeros", "zeros_like",
]  # fmt: skip

Sizes = int | Sequence[int]
DLPACK_CPU, DLPACK_CUDA = 1, 2


def one_list(values: tuple[Any, ...], keyword: Sequence[int] | None = None) -> Sequence[int]:
    """PyTorch takes sizes and axes as `f(2, 3)`, as `f((2, 3))`, or by keyword."""
    if keyword is None:
        return values[0] if len(values) == 1 and isinstance(values[0], tuple | list) else values
    if values:
        raise TypeError("got sizes both by position and by keyword")
    return keyword


def finish(x: Tensor, device: Device, requires_grad: bool) -> Tensor:
    if device is not None:
        x = moved(x, device)
    return x.requires_grad_() if requires_grad else x


def like(x: Tensor, device: Device) -> Device:
    """The device of a result that takes after x."""
    return "cuda" if device is None and _ebb.is_on_gpu(x) else device


def _default_for(*numbers: object) -> dtype | None:
    return default_dtype() if any(isinstance(x, float | np.floating) for x in numbers) else None


def _holds_doubles(data: Any) -> bool:
    """True if an array, a tensor or a NumPy scalar in it is of double precision. Python's numbers are not."""
    if not isinstance(data, list | tuple):
        return str(getattr(data, "dtype", "")).endswith(("float64", "complex128"))
    return not set(map(type, data)) <= {bool, int, float, complex} and any(map(_holds_doubles, data))


def _require_room(array: Any, dtype: dtype) -> None:
    """Python's integers must fit, as they must for `full`."""
    if array.size and array.dtype.kind == "i" and not dtype.is_floating_point and dtype is not int64:
        for extreme in (array.min(), array.max()):
            _ebb.full((), int(extreme), dtype)


def as_tensor(data: Any, dtype: dtype | None = None, device: Device = None) -> Tensor:
    """Like `tensor`, but shares the memory and history of `data` where it can."""
    if device is not None:
        placed: Tensor = moved(as_tensor(data, dtype), device)
        return placed
    dtype = PYTHON_TYPES.get(dtype, dtype)
    if isinstance(data, Tensor):
        return data.to(dtype)
    if isinstance(data, _ebb.SymbolicSize):
        return _ebb.full((), cast(int, data), dtype)
    array = np.asarray(data) if isinstance(data, list | tuple | complex) else data
    if getattr(getattr(array, "dtype", None), "kind", "") == "c" or (dtype and dtype.is_complex):
        is_from_python = not hasattr(data, "dtype") and not _holds_doubles(data)
        z: Tensor = complex_package().creation.from_array_like(array, dtype, is_from_python)
        return z
    x = _ebb.from_array_like(array, "tensor")
    if dtype is None and x.dtype is float64 and not _holds_doubles(data):
        dtype = default_dtype()
    elif dtype is not None and isinstance(data, list | tuple | int):
        _require_room(np.asarray(array), dtype)
    return _ebb.to_creation_device(_ebb.to(x, dtype or x.dtype))


def tensor(
    data: Any, dtype: dtype | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """A copy of a number, nested lists, an array or a tensor."""
    return finish(as_tensor(data, dtype).detach().clone(), device, requires_grad)


def asarray(
    obj: Any,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    x = as_tensor(obj, dtype)
    if copy is False and not (hasattr(obj, "dtype") and as_tensor(obj).dtype is x.dtype):
        raise Error("asarray: copy=False, but the result cannot share that memory")
    return finish(x.clone() if copy else x, device, requires_grad)


def from_numpy(array: NDArray[Any]) -> Tensor:
    """A tensor that shares the array's memory."""
    if isinstance(array, np.ndarray) and array.dtype.kind == "c":
        return as_tensor(array)
    return _ebb.from_numpy(array)


def from_dlpack(source: Any) -> Tensor:
    """A tensor that shares the memory of another library's, on the CPU or on the GPU."""
    if hasattr(source, "__dlpack_device__") and source.__dlpack_device__()[0] == DLPACK_CUDA:
        # The lender makes Ebb's stream wait for what it has queued.
        source = source.__dlpack__(stream=_ebb.gpu_stream())
    return _ebb.from_dlpack(source)


def frombuffer(
    buffer: Any, *, dtype: dtype, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector that shares the buffer's memory."""
    data = np.frombuffer(buffer, np.uint8, max(count * dtype.itemsize, -1), offset)
    if data.ctypes.data % dtype.to_real().itemsize:
        raise Error(f"frombuffer: the bytes at offset {offset} are not aligned for {dtype}")
    return finish(_ebb.from_numpy(data).view(dtype), None, requires_grad)


def scalar_tensor(
    s: float, *, dtype: dtype | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    return tensor(s, dtype or default_dtype(), device, requires_grad)


def construct(*args: Any, dtype: dtype | None = None) -> Tensor:
    """`Tensor(data)`, or `Tensor(*sizes)`. It shares the memory of a tensor, or of an array of its dtype."""
    if len(args) != 1 or isinstance(args[0], int | np.integer | Size):
        return empty(*args or (0,), dtype=dtype)
    if not isinstance(data := args[0], Tensor):
        return (as_tensor if isinstance(data, np.ndarray) else tensor)(data, dtype or default_dtype())
    if dtype not in (None, data.dtype):
        raise TypeError(f"expected a tensor of {dtype}, found {data.dtype}; convert it with to()")
    return data[...]


class _Legacy(type):
    """Such a class makes tensors of one dtype, and counts every tensor of that dtype as its instance."""

    dtype: dtype

    def __call__(cls, *args: Any, device: Device = None) -> Tensor:
        return finish(construct(*args, dtype=cls.dtype), device, False)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and value.dtype is cls.dtype


LEGACY_NAMES: dict[dtype, str] = {}


def _legacy(name: str, kind: dtype) -> Any:
    LEGACY_NAMES[kind] = name
    return _Legacy(name, (), {"dtype": kind, "__module__": "ebb"})


BoolTensor = _legacy("BoolTensor", bool_)
ByteTensor = _legacy("ByteTensor", uint8)
CharTensor = _legacy("CharTensor", int8)
ShortTensor = _legacy("ShortTensor", int16)
IntTensor = _legacy("IntTensor", int32)
LongTensor = _legacy("LongTensor", int64)
HalfTensor = _legacy("HalfTensor", float16)
BFloat16Tensor = _legacy("BFloat16Tensor", bfloat16)
FloatTensor = _legacy("FloatTensor", float32)
DoubleTensor = _legacy("DoubleTensor", float64)


def full(
    size: Sequence[int],
    fill_value: float,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return finish(_ebb.full(size, fill_value, dtype or _default_for(fill_value)), device, requires_grad)


def zeros(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return finish(_ebb.full(one_list(sizes, size), 0, dtype or default_dtype()), device, requires_grad)


def ones(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return finish(_ebb.full(one_list(sizes, size), 1, dtype or default_dtype()), device, requires_grad)


def empty(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    memory_format: Format | None = None,
) -> Tensor:
    """Filled with zeros, so that no run depends on what memory held before."""
    x = zeros(*sizes, size=size, dtype=dtype)
    return finish(arranged_like(x, x, memory_format) if memory_format else x, device, requires_grad)


def empty_strided(
    size: Sequence[int],
    stride: Sequence[int],
    *,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return finish(_ebb.zeros_with_strides(size, stride, dtype or default_dtype()), device, requires_grad)


def empty_permuted(size: Sequence[int], physical_layout: Sequence[int], **options: Any) -> Tensor:
    """`physical_layout` lists the axes from the outermost in memory."""
    steps = _ebb.row_major_strides([size[axis] for axis in physical_layout])
    return empty_strided(size, [steps[physical_layout.index(axis)] for axis in range(len(size))], **options)


def full_like(
    input: Tensor,
    fill_value: float,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    memory_format: Format | None = None,
) -> Tensor:
    x = _ebb.full(input.shape, fill_value, dtype or input.dtype)
    return finish(arranged_like(x, input, memory_format), like(input, device), requires_grad)


def zeros_like(
    input: Tensor,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    memory_format: Format | None = None,
) -> Tensor:
    return full_like(
        input, 0, dtype=dtype, device=device, requires_grad=requires_grad, memory_format=memory_format
    )


def ones_like(
    input: Tensor,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    memory_format: Format | None = None,
) -> Tensor:
    return full_like(
        input, 1, dtype=dtype, device=device, requires_grad=requires_grad, memory_format=memory_format
    )


empty_like = zeros_like


def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    if end is None:
        start, end = 0, start
    is_known = not any(isinstance(x, _ebb.SymbolicSize) for x in (start, end, step))
    if is_known and (end < start if step > 0 else step < 0 and end > start):
        raise Error(f"arange: a step of {step} does not lead from {start} to {end}")
    return finish(
        _ebb.arange(start, end, step, dtype or _default_for(start, end, step)), device, requires_grad
    )


def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    if any(isinstance(x, Tensor) and x.ndim for x in (start, end)):
        raise Error("linspace: start and end must be numbers, or tensors with no dimensions")
    if steps < 0:
        raise Error(f"linspace: steps is {steps}; expected zero or more")
    if dtype is not None and not dtype.is_floating_point:
        start, end = int(start), int(end)
    first, last = (_ebb.to(x, float64) if isinstance(x, Tensor) else float(x) for x in (start, end))
    places, step = _ebb.arange(0, steps, 1, float64), (last - first) / max(steps - 1, 1)
    # Each half counts from its own end, so that both ends are exact.
    x = _ebb.where(places < max(steps // 2, 1), places * step + first, (places - (steps - 1)) * step + last)
    return finish(_ebb.to(x, dtype or default_dtype()), device, requires_grad)


def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    if dtype is not None and not dtype.is_floating_point:
        start, end = int(start), int(end)
    powers = float(base) ** linspace(start, end, steps, dtype=float64)
    return finish(_ebb.to(powers, dtype or default_dtype()), device, requires_grad)


def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return finish(_ebb.eye(n, n if m is None else m, dtype or default_dtype()), device, requires_grad)


def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: dtype = int64, device: Device = None
) -> Tensor:
    return _ebb.nonzero(ones(row, col, dtype=bool_, device=device).tril(offset)).T.to(dtype).contiguous()


def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: dtype = int64, device: Device = None
) -> Tensor:
    return _ebb.nonzero(ones(row, col, dtype=bool_, device=device).triu(offset)).T.to(dtype).contiguous()
