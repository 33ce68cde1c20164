"""Methods that make a tensor of the same dtype, or give one new values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ebb import _creation, _ebb, _ops, _random, _types
from ebb._creation import Sizes
from ebb._ebb import Tensor
from ebb._methods.registry import METHODS, attach, method
from ebb._random import Generator
from ebb._types import Device, Error, dtype

# New tensors of the same dtype


@method
def new(self: Tensor, *args: Any, device: Device = None) -> Tensor:
    """Takes what `Tensor` takes."""
    return _creation.finish(_creation.construct(*args, dtype=self.dtype), device, False)


@method
def new_empty_strided(
    self: Tensor, size: Sequence[int], stride: Sequence[int], *, dtype: dtype | None = None, **options: Any
) -> Tensor:
    return _creation.empty_strided(size, stride, dtype=dtype or self.dtype, **options)


@method
def new_tensor(self: Tensor, data: Any, *, dtype: dtype | None = None, **options: Any) -> Tensor:
    return _creation.tensor(data, dtype or self.dtype, **options)


@method
def new_full(
    self: Tensor, size: Sequence[int], fill_value: float, *, dtype: dtype | None = None, **options: Any
) -> Tensor:
    return _creation.full(size, fill_value, dtype=dtype or self.dtype, **options)


@method
def new_zeros(self: Tensor, *sizes: Sizes, dtype: dtype | None = None, **options: Any) -> Tensor:
    return _creation.zeros(*sizes, dtype=dtype or self.dtype, **options)


@method
def new_ones(self: Tensor, *sizes: Sizes, dtype: dtype | None = None, **options: Any) -> Tensor:
    return _creation.ones(*sizes, dtype=dtype or self.dtype, **options)


attach("new_empty", METHODS["new_zeros"])


# Given values in place


@method
def fill_diagonal_(self: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    """With `wrap`, the diagonal of a tall matrix starts again after a row's gap."""
    if self.ndim < 2 or (self.ndim > 2 and len(set(self.shape)) > 1):
        raise Error(f"fill_diagonal_: expected a matrix or a cube, got shape {list(self.shape)}")
    rows, *others = (_ops.arguments.positions(self, axis) for axis in range(self.ndim))
    rows = rows % (self.shape[1] + 1) if wrap else rows
    return self.masked_fill_(
        functools.reduce(_ebb.logical_and, (rows == each for each in others)), fill_value
    )


@method
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    values = [callable(each) for each in self.flatten().tolist()]
    return self.copy_(self.new_tensor(values).view(self.shape))


@method
def copy_(self: Tensor, src: Tensor | float, non_blocking: bool = False) -> Tensor:
    return _ebb.copy_(self, src if type(src) is Tensor else _creation.as_tensor(src, self.dtype))


# Random values in place


@method
def uniform_(
    self: Tensor, a: float = 0, b: float = 1, *, to: float | None = None, generator: Generator | None = None
) -> Tensor:
    with _random.drawing_from(generator):
        return _ebb.uniform_(self, a, b if to is None else to)


@method
def normal_(self: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    with _random.drawing_from(generator):
        return _ebb.normal_(self, mean, std)


@method
def bernoulli_(self: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    chance = p if isinstance(p, Tensor) else _creation.as_tensor(float(p))
    return self.copy_(_random.bernoulli(chance.expand_as(self), generator=generator))


@method
def random_(
    self: Tensor, low: int | None = None, high: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Without limits, from zero to where the dtype stops holding every integer."""
    if low is None and high is None:
        is_integer = not (self.is_floating_point() or self.dtype is _types.bool_)
        high = (
            2
            if self.dtype is _types.bool_
            else min(_types.iinfo(self.dtype).max + 1, 2**63 - 1)
            if is_integer
            else int(2 / _types.finfo(self.dtype).eps) + 1
        )
    low = low or 0
    return self.copy_(_random.randint(low, high, self.shape, generator=generator))
