"""Methods that concern shape and layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from ebb import _ebb, _ops, _types
from ebb._creation import Sizes, one_list
from ebb._ebb import Tensor
from ebb._methods.registry import method
from ebb._types import Error, dtype


@method
def view(
    self: Tensor, *sizes: Sizes | dtype, size: Sequence[int] | None = None, dtype: dtype | None = None
) -> Tensor:
    if dtype is not None or (len(sizes) == 1 and type(sizes[0]) is _types.dtype):
        return _ops.strided.reinterpret(self, dtype or cast(_types.dtype, sizes[0]))
    return _ebb.view(self, one_list(sizes, size))


@method
def expand(self: Tensor, *sizes: Sizes, size: Sequence[int] | None = None) -> Tensor:
    return _ebb.expand(self, one_list(sizes, size))


@method
def repeat(self: Tensor, *repeats: Sizes) -> Tensor:
    return _ebb.repeat(self, one_list(repeats))


@method
def to_dense(self: Tensor) -> Tensor:
    return _ebb.to_dense(self)


@method
def sum_to_size(self: Tensor, *sizes: Sizes) -> Tensor:
    if not (size := tuple(one_list(sizes))):
        return self.sum()
    return _ebb.sum_to_size(self if self.is_floating_point() or size == self.shape else self.long(), size)


@method
def view_as(self: Tensor, other: Tensor) -> Tensor:
    return _ebb.view(self, other.shape)


@method
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    return _ebb.reshape(self, other.shape)


@method
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    return _ebb.expand(self, other.shape)


@method
def set_(self: Tensor, source: Tensor | None = None) -> Tensor:
    """Takes the memory and the shape of `source`, or becomes empty."""
    if self.requires_grad and _ebb.is_grad_enabled():
        raise Error("set_: the tensor requires grad; call it under no_grad")
    self.data = self.new_zeros(0) if source is None else source
    return self


@method
def stride(self: Tensor, dim: int | None = None) -> Any:
    strides = _ebb.strides_of(self)
    return strides if dim is None else strides[dim]


@method
def element_size(self: Tensor) -> int:
    return self.dtype.itemsize
