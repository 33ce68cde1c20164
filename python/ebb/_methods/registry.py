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


def method(function: Callable[..., Any]) -> None:
    attach(function.__name__.removeprefix("tensor_"), function)
