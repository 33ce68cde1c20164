"""Seeded random numbers. A seed gives the same numbers on every run, but not PyTorch's numbers."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ebb import _ebb
from ebb._creation import Sizes, finish, like, one_list
from ebb._devices import GPU, beside, names_gpu
from ebb._ebb import Tensor, get_rng_state, set_rng_state
from ebb._layout import arranged_like
from ebb._types import Device, Error, default_dtype, device, dtype, int64
from ebb._types import memory_format as Format

__all__ = [
    "Generator", "bernoulli", "default_generator", "get_rng_state", "initial_seed", "manual_seed",
    "multinomial", "normal", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like",
    "randperm", "seed", "set_rng_state",
]  # fmt: skip


class Generator:
    """A stream of random numbers apart from the default one."""

    device = device()

    def __init__(self, device: Device = None) -> None:
        if names_gpu(device):  # A stream gives the same numbers on either device.
            self.device = GPU
        self._state = _ebb.full((2,), 0)

    def manual_seed(self, seed: int) -> Generator:
        with self._installed():
            manual_seed(seed)
        return self

    def initial_seed(self) -> int:
        with self._installed():
            return initial_seed()

    def seed(self) -> int:
        with self._installed():
            return seed()

    def get_state(self) -> Tensor:
        with self._installed():
            return get_rng_state()

    def set_state(self, new_state: Tensor) -> Generator:
        with self._installed():
            set_rng_state(new_state)
        return self

    def clone_state(self) -> Generator:
        return Generator().set_state(self.get_state())

    @contextmanager
    def _installed(self) -> Iterator[None]:
        default = get_rng_state()
        set_rng_state(self._state)
        try:
            yield
        finally:
            self._state = get_rng_state()
            set_rng_state(default)


class _DefaultGenerator(Generator):
    @contextmanager
    def _installed(self) -> Iterator[None]:
        yield


default_generator: Generator = _DefaultGenerator()


def drawing_from(generator: Generator | None) -> AbstractContextManager[None]:
    return nullcontext() if generator is None else generator._installed()


def manual_seed(seed: int) -> Generator:
    _ebb.manual_seed(int(seed) % 2**64)
    return default_generator


def seed() -> int:
    """Takes a seed from the system, and returns it."""
    return manual_seed(int.from_bytes(os.urandom(8))).initial_seed()


def initial_seed() -> int:
    return int(get_rng_state()[0]) % 2**64


def rand(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    with drawing_from(generator):
        return finish(_ebb.rand(one_list(sizes, size), dtype or default_dtype()), device, requires_grad)


def randn(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    with drawing_from(generator):
        return finish(_ebb.randn(one_list(sizes, size), dtype or default_dtype()), device, requires_grad)


def rand_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    memory_format: Format | None = None,
) -> Tensor:
    x = rand(input.shape, generator=generator, dtype=dtype or input.dtype)
    return finish(arranged_like(x, input, memory_format), like(input, device), requires_grad)


def randn_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    memory_format: Format | None = None,
) -> Tensor:
    x = randn(input.shape, generator=generator, dtype=dtype or input.dtype)
    return finish(arranged_like(x, input, memory_format), like(input, device), requires_grad)


def randint(
    low: int = 0,
    high: Sizes | None = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randint(low, high, size)`, or `randint(high, size)`."""
    if isinstance(high, Sequence):
        high, size = None, high
    if high is None:
        low, high = 0, low
    if size is None:
        raise TypeError("randint: size is missing")
    with drawing_from(generator):
        return finish(_ebb.randint(low, high, size, dtype or int64), device, requires_grad)


def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    memory_format: Format | None = None,
) -> Tensor:
    x = randint(low, high, input.shape, generator=generator, dtype=dtype or input.dtype)
    return finish(arranged_like(x, input, memory_format), like(input, device), requires_grad)


def randperm(
    n: int, *, generator: Generator | None = None, dtype: dtype | None = None, device: Device = None
) -> Tensor:
    with drawing_from(generator):
        return finish(_ebb.to(_ebb.randperm(n), dtype or int64), device, False)


def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    if isinstance(mean, Tensor) or isinstance(std, Tensor):
        both = _ebb.add(mean, std)
        size, dtype = size or both.shape, dtype or (mean if isinstance(mean, Tensor) else both).dtype
    if size is None:
        raise TypeError("normal: size is missing")
    if not isinstance(std, Tensor) and std < 0:
        raise Error(f"normal: std is {std}; expected zero or more")
    x = (randn(size, generator=generator, dtype=dtype) * std + mean).detach()
    return finish(x.to(dtype).contiguous(), device, requires_grad)


def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    with beside(input):
        chances = input.detach() if p is None else _ebb.full(input.shape, float(p))
    if _ebb.has_data(chances) and not ((chances >= 0) & (chances <= 1)).all():
        raise Error("bernoulli: expected probabilities between 0 and 1")
    with drawing_from(generator):
        return _ebb.contiguous(_ebb.bernoulli(chances)).to(input.dtype)


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    with drawing_from(generator):
        return _ebb.multinomial(input.detach(), num_samples, replacement)
