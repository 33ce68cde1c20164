"""Reading and writing by index or mask. Each function leaves its input as it is."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, overload

from ebb import _ebb
from ebb._creation import Sizes, as_tensor
from ebb._ebb import Tensor
from ebb._layout import arranged_like
from ebb._ops.arguments import along, axis_of, facing, is_empty, promoted, require_one_of, row_major
from ebb._ops.shapes import broadcast_shapes, broadcast_tensors
from ebb._types import Error, bool_, iinfo

__all__ = [
    "argwhere", "diagonal_scatter", "gather", "index_add", "index_copy", "index_fill", "index_put",
    "index_reduce", "index_select", "masked_scatter", "masked_select", "nonzero", "nonzero_static", "put",
    "scatter", "scatter_add", "scatter_reduce", "select_scatter", "slice_scatter", "take", "take_along_dim",
    "unravel_index", "where",
]  # fmt: skip

argwhere = _ebb.nonzero


def _vector_if_scalar(x: Tensor) -> Tensor:
    return x if x.ndim else x[None]


def _refuse_negative(name: str, index: Tensor) -> None:
    """The engine counts such an index from the end. Here it is more likely a label that means "ignore"."""
    if _ebb.has_data(index) and index.numel() and index.amin().item() < 0:
        place = _ebb.nonzero(index < 0)[0].tolist()
        position = ",".join(map(str, place))
        raise Error(f"{name}: index {index[tuple(place)].item()} at position [{position}] is negative")


# Finding


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    return _ebb.nonzero(_vector_if_scalar(input)).unbind(1) if as_tuple else _ebb.nonzero(input)


def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """Exactly `size` rows."""
    found = _ebb.nonzero(input)[:size]
    return _ebb.cat([found, found.new_full((size - len(found), input.ndim), fill_value)])


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Tensor | float, other: Tensor | float) -> Tensor: ...
def where(
    condition: Tensor, input: Tensor | float | None = None, other: Tensor | float | None = None
) -> Tensor | tuple[Tensor, ...]:
    if input is None and other is None:
        return nonzero(condition, as_tuple=True)
    if input is None or other is None:
        raise TypeError("where: give both input and other, or neither")
    return _ebb.where(condition, input, other)


def unravel_index(indices: Tensor, shape: Sizes) -> tuple[Tensor, ...]:
    sizes = shape if isinstance(shape, Sequence) else [shape]
    if indices.is_floating_point() or indices.dtype is bool_:
        raise Error(f"unravel_index: expected integers, got {indices.dtype}")
    steps = as_tensor([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]).long()
    return (indices[..., None] // steps % as_tensor(sizes).long()).unbind(-1)


# Reading


def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if sparse_grad:
        raise Error("gather: sparse_grad=True is not supported")
    _refuse_negative("gather", index)
    return _gather(input, dim, index)


def _gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    if input.ndim == index.ndim > 0:
        return _ebb.gather(input, dim, index)
    if is_empty(index.shape):
        return input.flatten()[:0].reshape(index.shape).clone()
    return _ebb.gather(_vector_if_scalar(input), dim, _vector_if_scalar(index)).view(index.shape)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    _refuse_negative("index_select", index)
    if input.ndim == 0:
        return _ebb.index_select(input[None], dim, index).view(())
    return _ebb.index_select(input, dim, _vector_if_scalar(index))


def take(input: Tensor, index: Tensor) -> Tensor:
    return _ebb.index_select(input.flatten(), 0, index)


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return _gather(input.flatten(), 0, indices.flatten())
    dim = axis_of("take_along_dim", dim, input)
    outer = broadcast_shapes(input.movedim(dim, -1).shape[:-1], indices.movedim(dim, -1).shape[:-1])
    sizes = (*outer[:dim], -1, *outer[dim:])
    return _gather(input.expand(sizes), dim, indices.expand(sizes))


def _require_mask(name: str, mask: Tensor) -> None:
    if mask.dtype is not bool_:
        raise Error(f"{name}: the mask is {mask.dtype}; expected ebb.bool")


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    _require_mask("masked_select", mask)
    input, mask = broadcast_tensors(input, mask)
    return input[mask]


# Writing


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    _require_mask("masked_scatter", mask)
    x, mask = broadcast_tensors(input, mask)
    places = _ebb.nonzero(mask.flatten())[:, 0]
    if source.numel() < len(places):
        raise Error(f"masked_scatter: the mask picks {len(places)} elements; the source has {source.numel()}")
    return _ebb.scatter(x.flatten(), 0, places, source.flatten()[: len(places)]).view(x.shape)


def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    if index.numel() != source.numel():
        raise Error(f"put: there are {index.numel()} indices for {source.numel()} values")
    flat = _ebb.scatter(input.flatten(), 0, index.flatten(), source.flatten(), "sum" if accumulate else "")
    return arranged_like(flat.view(input.shape), input)


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    _refuse_negative("index_add", index)
    if input.ndim == 0:
        return index_add(input[None], dim, index, _vector_if_scalar(source), alpha=alpha).view(())
    return _ebb.index_add(
        input, dim, index, source if alpha == 1 else source * as_tensor(alpha, source.dtype)
    )


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    _refuse_negative("index_copy", index)
    if _ebb.autocast_dtype() and input.is_floating_point() and source.is_floating_point():
        input, source = promoted(input, source)
    return _index_copy(input, dim, index, source)


def _index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    key = [*[None] * axis_of("index_copy", dim, input), _vector_if_scalar(index)]
    copy = _ebb.index_put(_vector_if_scalar(input), key, source).contiguous()
    return copy if input.ndim else copy.view(())


def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    return arranged_like(_index_copy(input, dim, index, as_tensor(value, input.dtype)), input)


def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    return arranged_like(_ebb.index_put(input, indices, values, "sum" if accumulate else ""), input)


def _scatter(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str) -> Tensor:
    _refuse_negative("scatter", index)
    if x.ndim == index.ndim == source.ndim:
        return _ebb.scatter(x, dim, index, source, reduce)
    if is_empty(index.shape):
        return row_major(x.clone())
    return _ebb.scatter(_vector_if_scalar(x), dim, _vector_if_scalar(index), source, reduce).view(x.shape)


def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | float | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    source = src if value is None else value
    if source is None or (src is not None and value is not None):
        raise TypeError("scatter: give either src or value")
    modes = {None: "", "add": "sum", "multiply": "prod"}
    if reduce not in modes:
        raise Error(f'scatter: reduce is {reduce!r}; expected "add" or "multiply"')
    if not isinstance(source, Tensor):
        source = _ebb.full((), source, input.dtype).expand(index.shape)
    return _scatter(input, dim, index, source, modes[reduce])


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scatter(input, dim, index, src, "sum")


def _neutral(reduce: str, x: Tensor) -> float:
    """The value that leaves that reduction unchanged."""
    if reduce not in ("amax", "amin"):
        return reduce == "prod"
    if x.dtype is bool_:
        return reduce == "amin"
    low, high = (-math.inf, math.inf) if x.is_floating_point() else (iinfo(x.dtype).min, iinfo(x.dtype).max)
    return low if reduce == "amax" else high


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    require_one_of("scatter_reduce", "reduce", reduce, ("sum", "prod", "mean", "amax", "amin"))
    x = input if include_self else scatter(input, dim, index, _neutral(reduce, input))
    if reduce != "mean":
        return _scatter(x, dim, index, src, reduce)
    counts = scatter(_ebb.full(x.shape, int(include_self)), dim, index, 1, reduce="add").clamp(1)
    total = _scatter(x, dim, index, src, "sum")
    return (total / counts if x.is_floating_point() else total // counts).to(x.dtype)


def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    require_one_of("index_reduce", "reduce", reduce, ("prod", "mean", "amax", "amin"))
    source = _vector_if_scalar(source)
    places = facing(index.flatten(), axis_of("index_reduce", dim, input), source.ndim).expand(source.shape)
    return scatter_reduce(input, dim, places, source, reduce, include_self=include_self)


def _replace_part(name: str, input: Tensor, part: Callable[[Tensor], Tensor], source: Tensor) -> Tensor:
    """A copy in which the view that `part` takes has the elements of `source`."""
    copy = input.clone()
    if (view := part(copy)).shape != source.shape:
        raise Error(f"{name}: the source has shape {list(source.shape)}; expected {list(view.shape)}")
    view.copy_(source)
    return copy


def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return _replace_part("select_scatter", input, lambda x: x.select(dim, index), src)


def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    key = along(axis_of("slice_scatter", dim, input), start, end, step)
    return _replace_part("slice_scatter", input, lambda x: x[key], src)


def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return _replace_part("diagonal_scatter", input, lambda x: x.diagonal(offset, dim1, dim2), src)
