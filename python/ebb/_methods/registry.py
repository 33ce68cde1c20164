"""How a function becomes a method of Tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ebb import _ebb, _keywords
from ebb._ebb import Tensor

_ADAPTABLE = {"dim", "other", "options"}

# Every method by name, as it was before it was attached. The stubs are generated from this.
METHODS: dict[str, Callable[..., Any]] = {}


def attach(name: str, function: Callable[..., Any]) -> None:
    METHODS[name] = function
    # Python calls its own functions faster without an adapter, so only those that can use one get it.
    code = getattr(function, "__code__", None)
    if code is None or not _ADAPTABLE.isdisjoint(code.co_varnames):
        function = _ebb.as_method(_keywords.adapted(function, "ebb.Tensor", name))
    setattr(Tensor, name, function)


def follow_devices() -> None:
    """From the first use of the GPU on, methods that may make new tensors need an adapter too."""
    families = (
        "ebb._ops",
        "ebb._random",
        "ebb._methods.filling",
        "ebb._methods.functions",
        "ebb._methods.shapes",
    )
    for name, function in METHODS.items():
        if vars(Tensor)[name] is function and function.__module__.startswith(families):
            setattr(Tensor, name, _ebb.as_method(_keywords.adapted(function, "ebb.Tensor", name)))


def method(function: Callable[..., Any]) -> None:
    attach(function.__name__.removeprefix("tensor_"), function)
