"""The memory under a tensor, and where it lives."""

from __future__ import annotations

import importlib
import weakref
from typing import Any

import numpy as np

from ebb import _ebb, _types
from ebb._ebb import Tensor
from ebb._methods.registry import method
from ebb._ops.strided import move_memory

__all__ = ["UntypedStorage"]

# The mappings that `share_memory_` made, by address. Each lives as long as the array that lends its memory.
_shared: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class UntypedStorage:
    """All the memory of which a tensor is a part."""

    def __init__(self, tensor: Tensor) -> None:
        self._bytes = _ebb.memory_of(tensor)

    @classmethod
    def from_file(cls, filename: str, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """A copy of the file's first bytes. The `safetensors` package loads through this."""
        if shared:
            raise _types.Error("from_file: shared=True is not supported")
        if len(data := np.fromfile(filename, np.uint8, nbytes)) < nbytes:
            raise _types.Error(f"from_file: {filename} has {len(data)} bytes, not {nbytes}")
        return cls(_ebb.from_numpy(data))

    def __getitem__(self, part: slice) -> UntypedStorage:
        return UntypedStorage(_ebb.from_numpy(np.asarray(self)[part]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._bytes.__array__(dtype, copy)

    @property
    def device(self) -> _types.device:
        return self._bytes.device

    def data_ptr(self) -> int:
        return self._bytes.data_ptr()

    def nbytes(self) -> int:
        return self._bytes.numel()

    size = __len__ = nbytes

    def cpu(self) -> UntypedStorage:
        return UntypedStorage(self._bytes.cpu()) if self._bytes.is_cuda else self

    def untyped(self) -> UntypedStorage:
        return self


@method
def untyped_storage(self: Tensor) -> Any:
    return UntypedStorage(self)


@method
def storage_offset(self: Tensor) -> int:
    return _ebb.byte_offset_of(self) // self.dtype.itemsize


@method
def pin_memory(self: Tensor) -> Tensor:
    raise _types.Error("pin_memory is not supported; a copy to the GPU needs no pinned memory")


@method
def is_pinned(self: Tensor) -> bool:
    return False


@method
def get_device(self: Tensor) -> int:
    return 0 if self.is_cuda else -1


@method
def is_shared(self: Tensor) -> bool:
    return _ebb.has_data(self) and _ebb.memory_of(self).data_ptr() in _shared


def _bytes_in(arena: Any) -> Tensor:
    array = np.frombuffer(arena.buffer, np.uint8)
    memory = _ebb.from_numpy(array)
    _shared[memory.data_ptr()] = arena
    weakref.finalize(array, lambda kept: None, arena)  # Holds the arena, and so its file, for that long.
    return memory


def _place(x: Tensor) -> tuple[Any, ...]:
    return x.dtype, tuple(x.shape), x.stride(), _ebb.byte_offset_of(x)


def _attach_shared(cls: type[Tensor], arena: Any, place: tuple[Any, ...], requires_grad: bool) -> Tensor:
    share_when_sent(cls)
    return _ebb.requires_grad_(_ebb.as_subclass(_ebb.place_in(_bytes_in(arena), *place), cls), requires_grad)


def _reduce_for_process(x: Tensor) -> Any:
    if not _ebb.has_data(x) or x.numel() == 0 or x.is_cuda or min(x.stride(), default=0) < 0:
        return x.__reduce__()
    arena = _shared[_ebb.memory_of(x.share_memory_()).data_ptr()]
    return _attach_shared, (type(x), arena, _place(x), x.requires_grad), vars(x) or None


def share_when_sent(*classes: type[Tensor]) -> None:
    """From now on, `multiprocessing` shares the tensors of those classes that it sends, as under PyTorch."""
    # Only now, since most programs have one process. `heap` must register its reducer before pickling starts.
    importlib.import_module("multiprocessing.heap")
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.register(Tensor, _reduce_for_process)
    for each in classes:
        ForkingPickler.register(each, _reduce_for_process)


@method
def share_memory_(self: Tensor) -> Tensor:
    """Moves the elements to memory that other processes can share."""
    from multiprocessing.heap import Arena

    if (size := len(_ebb.memory_of(self))) and not self.is_shared() and not self.is_cuda:
        move_memory(self, _bytes_in(Arena(size)))
        share_when_sent(type(self))
    return self
