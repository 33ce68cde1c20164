"""Functions that address a tensor's memory, not its elements."""

from __future__ import annotations

import gc
import math
from collections.abc import Sequence

import ebb
from ebb import _ebb
from ebb._creation import Sizes, one_list
from ebb._ebb import Tensor
from ebb._layout import arranged_like
from ebb._types import Error, contiguous_format, dtype, uint8
from ebb._types import memory_format as Format

__all__ = ["as_strided", "as_strided_copy", "resize_as_"]


def _offset(x: Tensor) -> int:
    return _ebb.byte_offset_of(x) // x.dtype.itemsize


def _span(sizes: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from the first one to the last."""
    return 0 if 0 in sizes else 1 + sum((n - 1) * step for n, step in zip(sizes, strides, strict=True))


def _windows(line: Tensor, sizes: Sequence[int], strides: Sequence[int]) -> Tensor:
    """Those strides over a vector, as a chain of views that autograd can follow."""
    if 0 in sizes:
        return line[:0].view(sizes)
    # Each axis cuts the last one into windows that are long enough for the axes after it. Going from the
    # largest stride down keeps windows apart unless the elements themselves overlap.
    order = sorted(range(len(sizes)), key=lambda axis: -strides[axis])
    x, rest = line, _span(sizes, strides)
    for axis in order:
        rest -= (sizes[axis] - 1) * strides[axis]
        x = x.unfold(-1, rest, strides[axis] or 1)
    return x.squeeze(-1).permute([order.index(axis) for axis in range(len(sizes))]).expand(sizes)


def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """If the input requires grad, it must fill a stretch of memory, and the view must stay inside that."""
    if len(size) != len(stride) or min((*size, *stride, storage_offset or 0)) < 0:
        raise Error(f"as_strided: size {size}, stride {stride} and offset {storage_offset} make no view")
    offset = _offset(input) if storage_offset is None else storage_offset
    start, span = offset - _offset(input), _span(size, stride)
    in_memory_order = input.permute(sorted(range(input.ndim), key=lambda axis: -input.stride(axis)))
    if in_memory_order.is_contiguous() and 0 <= start <= input.numel() - span:
        return _windows(in_memory_order.view(-1).narrow(0, start, span), size, stride)
    if input.requires_grad and _ebb.is_grad_enabled():
        raise Error(
            "as_strided: the input requires grad, so it must have no gaps, and contain the whole view"
        )
    return _ebb.place_in(input, input.dtype, size, stride, offset * input.dtype.itemsize)


def as_strided_copy(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    return input.as_strided(size, stride, storage_offset).clone(memory_format=contiguous_format)


def reinterpret(x: Tensor, dtype: dtype) -> Tensor:
    """`x.view(dtype)`. If the elements differ in size, the last dimension changes."""
    if dtype.is_complex:
        parts = reinterpret(x, dtype.to_real())
        return ebb.view_as_complex(parts.unflatten(-1, (-1, 2)))
    if dtype is x.dtype:
        return x[...]
    old, new = x.dtype.itemsize, dtype.itemsize
    if not _ebb.has_layout(x) and old == new:
        return _ebb._bit_cast(x, dtype)
    sizes, strides = list(x.shape), list(x.stride())
    if old != new:
        if (
            x.ndim == 0
            or strides[-1] != 1
            or any(n * old % new for n in (sizes[-1], *strides[:-1], _offset(x)))
        ):
            raise Error(f"view: {x.dtype} of shape {sizes} and strides {strides} cannot be viewed as {dtype}")
        sizes[-1], strides[:-1] = sizes[-1] * old // new, [step * old // new for step in strides[:-1]]
    return _ebb.place_in(x, dtype, sizes, strides, _ebb.byte_offset_of(x))


def move_memory(x: Tensor, memory: Tensor) -> None:
    """Gives x other memory, with the same contents. Every tensor that shared the old one comes along."""
    tensors: list[Tensor | None] = [x]
    if _ebb.has_aliases(x):  # Memory does not know its tensors, but the collector does.
        found = [each for each in gc.get_objects() if issubclass(type(each), Tensor)]
        tensors += [*found, *map(_ebb.grad_of, found)]
    _ebb.move_memory(x, memory, tensors)


def resize_(
    input: Tensor, *sizes: Sizes, size: Sequence[int] | None = None, memory_format: Format | None = None
) -> Tensor:
    """Keeps the elements as they lie in memory."""
    shape = tuple(one_list(sizes, size))
    if shape == input.shape and memory_format is None:
        return input
    if input.requires_grad:
        raise Error("resize_: cannot resize a tensor that requires grad")
    start = _ebb.byte_offset_of(input)
    if (needed := start + math.prod(shape) * input.dtype.itemsize) > len(_ebb.memory_of(input)):
        if input.is_shared():
            raise Error("resize_: a tensor that other processes share cannot grow")
        move_memory(input, input.new_zeros(needed, dtype=uint8))
    strides = _ebb.row_major_strides(shape)
    if memory_format is not None:
        model = _ebb.full(shape, False)
        strides = arranged_like(model, model, memory_format).stride()
    _ebb.set_data(input, _ebb.place_in(input, input.dtype, shape, strides, start))
    return input


def resize_as_(input: Tensor, the_template: Tensor, *, memory_format: Format | None = None) -> Tensor:
    return resize_(input, the_template.shape, memory_format=memory_format)
