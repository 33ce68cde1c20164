"""Pickling and copying tensors."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._methods.registry import method
from ebb._types import Error, dtype


def _rebuild(
    cls: type[Tensor],
    data: bytes,
    dtype: dtype,
    shape: Sequence[int],
    requires_grad: bool,
    strides: Sequence[int] = (),
    on_gpu: bool = False,
) -> Tensor:
    x = _ebb.zeros_with_strides(shape, strides or _ebb.row_major_strides(shape), dtype)
    array = _ebb.to_array(x)
    array[...] = np.frombuffer(data, array.dtype).reshape(shape)
    return _ebb.requires_grad_(_ebb.as_subclass(_ebb.to_gpu(x) if on_gpu else x, cls), requires_grad)


@method
def __reduce__(self: Tensor) -> tuple[Any, ...]:
    data = self.numpy(force=True).tobytes()
    strides = tuple(map(abs, self.stride()))
    arguments = (type(self), data, self.dtype, tuple(self.shape), self.requires_grad, strides)
    return _rebuild, (*arguments, True) if self.is_cuda else arguments, vars(self) or None


@method
def __copy__(self: Tensor) -> Tensor:
    """A new leaf that shares the memory."""
    twin = _ebb.requires_grad_(_ebb.as_subclass(self.detach(), type(self)), self.requires_grad)
    vars(twin).update(vars(self))
    return twin


def _twin_elements(x: Tensor, memo: dict[Any, Any]) -> Tensor:
    """Tensors that share memory have copies that do. As in PyTorch, a subclass such as Parameter is apart."""
    if type(x) is not Tensor or not _ebb.has_layout(x):
        return x.detach().clone()
    key = ("ebb.memory", _ebb.memory_id(x))
    if key not in memo:
        memo[key] = _ebb.copy_memory(x)
    return _ebb.same_place_in(memo[key], x)


@method
def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise Error("deepcopy: only leaves can be copied; detach the tensor first")
    twin = _ebb.requires_grad_(_ebb.as_subclass(_twin_elements(self, memo), type(self)), self.requires_grad)
    memo[id(self)] = twin
    twin.grad = copy.deepcopy(self.grad, memo)
    vars(twin).update(copy.deepcopy(vars(self), memo))
    return twin
