"""What the families share: checking and converting arguments."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._types import Error, default_dtype, dtype, float32

Dims = int | Sequence[int] | None


class Selected(NamedTuple):
    """Elements, and where they were found."""

    values: Tensor
    indices: Tensor


def axis_of(name: str, dim: int, x: Tensor) -> int:
    """`dim`, counted from the front. A tensor with no dimensions counts as a vector."""
    rank = x.ndim or 1
    if not -rank <= dim < rank:
        raise Error(f"{name}: dimension {dim} is out of range for shape {list(x.shape)}")
    return int(dim) % rank


def axes_of(name: str, dim: Dims, x: Tensor) -> tuple[int, ...]:
    """None stands for all."""
    if dim is None:
        return tuple(range(x.ndim))
    axes = tuple(axis_of(name, each, x) for each in (dim if isinstance(dim, Sequence) else [dim]))
    if len(set(axes)) < len(axes):
        raise Error(f"{name}: {dim} names a dimension twice")
    return axes


def for_each_axis(name: str, sizes: Any, count: int) -> tuple[Any, ...]:
    """One value stands for all of `count` axes."""
    values = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
    if len(values) not in (1, count):
        raise Error(f"{name}: expected one value or {count}, got {sizes}")
    return values * (count // len(values))


def is_empty(shape: Sequence[int]) -> bool:
    """A size that a trace leaves open counts as not zero."""
    return any(type(size) is int and size == 0 for size in shape)


def require_rank(name: str, x: Tensor, least: int, most: int | None = None) -> None:
    if x.ndim < least or (most is not None and x.ndim > most):
        wanted = f"at least {least}" if most is None else least if least == most else f"{least} to {most}"
        raise Error(f"{name}: expected {wanted} dimensions, got shape {list(x.shape)}")


def require_one_of(name: str, argument: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise Error(f"{name}: {argument} is {value!r}; expected one of {', '.join(map(repr, choices))}")


def require_floating(name: str, x: Tensor) -> None:
    if not x.dtype.is_floating_point:
        raise Error(f"{name}: expected a floating tensor, got {x.dtype}")


def converted(x: Tensor, dtype: dtype | None) -> Tensor:
    return x if dtype is None else x.to(dtype)


def floating(x: Tensor) -> Tensor:
    """Integers and bools become the default floating dtype."""
    return x if x.dtype.is_floating_point or x.dtype.is_complex else _ebb.to(x, default_dtype())


def widened(x: Tensor) -> Tensor:
    """Half types become float32."""
    return _ebb.to(x, float32) if x.dtype.is_floating_point and x.dtype.itemsize == 2 else x


def as_operand(x: Tensor | float, dtype: dtype) -> Tensor:
    return _ebb.to(x, dtype) if isinstance(x, Tensor) else _ebb.full((), x, dtype)


def promoted(a: Tensor | float, b: Tensor | float) -> tuple[Tensor, Tensor]:
    dtype = _ebb.result_type(a, b)
    return as_operand(a, dtype), as_operand(b, dtype)


def promoted_to_floating(a: Tensor | float, b: Tensor | float) -> tuple[Tensor, Tensor]:
    dtype = _ebb.result_type(a, b)
    dtype = dtype if dtype.is_floating_point else default_dtype()
    return as_operand(a, dtype), as_operand(b, dtype)


def along(
    axis: int, start: int | None, stop: int | None = None, step: int | None = None
) -> tuple[slice, ...]:
    """The subscript that slices one axis, which is counted from the front."""
    return (*[slice(None)] * axis, slice(start, stop, step))


def facing(vector: Tensor, axis: int, rank: int) -> Tensor:
    """The vector, shaped to broadcast along `axis` of a tensor of that rank."""
    return vector.reshape(*vector.shape, *[1] * (rank - 1 - axis))


def positions(x: Tensor, axis: int) -> Tensor:
    """0, 1, 2, ... along that axis of x."""
    return facing(_ebb.arange(0, x.shape[axis]), axis, x.ndim)


def row_major(x: Tensor) -> Tensor:
    """For a new tensor, where PyTorch's is row-major whatever the operands were."""
    return x.contiguous()


def elements(name: str, x: Tensor) -> NDArray[Any]:
    """For a function that NumPy computes."""
    parts = x.real if x.dtype.is_complex else x
    if not _ebb.has_layout(parts) or _ebb.is_batched(parts):
        raise Error(f"{name} reads the elements of its operands, so it cannot be traced or run inside vmap")
    if x.is_cuda:
        raise Error(f"{name}: the cuda back end has no kernel for it")
    return widened(x.detach()).numpy(force=True)
