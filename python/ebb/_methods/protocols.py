"""Special methods that the C++ type lacks, or that need more care than it takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ebb import _keywords
from ebb._ebb import Tensor
from ebb._methods.printing import describe
from ebb._methods.registry import attach, method
from ebb._types import Error


@method
def __contains__(self: Tensor, element: Tensor | float) -> bool:
    return bool((self == element).any())


@method
def __reversed__(self: Tensor) -> Tensor:
    return self.flip(0)


def _refusing_complex(symbol: str) -> Callable[..., Any]:
    """Python answers a refused `x += y` with `x = x + y`, which would leave the views of x behind."""
    update = getattr(Tensor, symbol)

    def call(self: Tensor, other: Any) -> Any:
        result = update(self, other)
        if result is NotImplemented and _keywords.is_complex(other):
            raise Error(
                f"augmented assignment: the result is complex, which a tensor of {self.dtype} cannot hold"
            )
        return result

    return call


def _check_subclass(cls: type[Tensor]) -> None:
    """A library may define such a class and never use it, so only making an instance raises."""

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise Error(f"{cls.__name__}: __torch_function__ and __torch_dispatch__ are not supported")

    if hasattr(cls, "__torch_function__") or hasattr(cls, "__torch_dispatch__"):
        cls.__new__ = staticmethod(refuse)  # type: ignore[assignment]


for _symbol in ("__iadd__", "__isub__", "__imul__", "__itruediv__", "__ipow__"):
    setattr(Tensor, _symbol, _refusing_complex(_symbol))
attach("__repr__", describe)
Tensor.__init_subclass__ = classmethod(_check_subclass)  # type: ignore[assignment]
Tensor.__array_priority__ = 1000  # So that `array + tensor` gives a tensor.
