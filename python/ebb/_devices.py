"""Which device a name means, and putting tensors there."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._types import Error, device

GPU = device("cuda", 0)
_thread = threading.local()


def names_gpu(where: object) -> bool:
    """False for the CPU and for None. Raises for a device that Ebb does not have. A number is a GPU's."""
    if where is None:
        return False
    name = f"cuda:{where}" if type(where) is int else str(where)
    if name in ("cpu", "cpu:0"):
        return False
    if name in ("cuda", "cuda:0"):
        return True
    if name.startswith("cuda:"):
        raise Error(f"device {name!r}: a process uses one GPU, cuda:0, which CUDA_VISIBLE_DEVICES chooses")
    raise Error(f'device {where!r} is not supported; expected "cpu" or "cuda"')


def gpu_named(where: object) -> device:
    """For an argument that can only name a GPU, where None is the current one."""
    if where is not None and not names_gpu(where):
        raise Error(f"expected a cuda device, found {where!r}")
    return GPU


def moved(x: Any, where: object) -> Any:
    """A differentiable copy of x on that device. It is x itself if it is there already, or for None."""
    if where is None:
        return x
    move = _ebb.to_gpu if names_gpu(where) else _ebb.to_cpu
    if not x.dtype.is_complex:
        return move(x)
    return x if (pairs := move(x._stored)) is x._stored else type(x)(pairs, x.is_conj())


def enter_default(where: device) -> None:
    """Makes it this thread's default device, until `leave_default`."""
    before = _ebb.exchange_creation_device(names_gpu(where))
    vars(_thread).setdefault("earlier_defaults", []).append(before)


def leave_default() -> None:
    _ebb.exchange_creation_device(_thread.earlier_defaults.pop())


@contextmanager
def beside(x: Tensor) -> Iterator[None]:
    """Makes new tensors on the device of x. Public functions get this from their adapters."""
    before = _ebb.exchange_creation_device(x.is_cuda)
    try:
        yield
    finally:
        _ebb.exchange_creation_device(before)
