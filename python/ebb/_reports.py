"""What a model will cost, and where the time went."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ebb import _ebb
from ebb._types import Error

__all__ = ["Profile", "profile"]


class Profile:
    """Time by node and by operator. It prints as the tables of `ebb profile`."""

    def __init__(self, timings: _ebb._Timings | None = None) -> None:
        self._timings = timings

    def to_dict(self) -> dict[str, Any]:
        """The same as `ebb profile --json`."""
        return dict(json.loads(self._finished().json()))

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one self-contained page, with a roofline, memory over time and sortable tables."""
        self._finished().save_html(os.fsencode(path))

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a trace that Perfetto opens."""
        self._finished().save_trace(os.fsencode(path))

    def __str__(self) -> str:
        return str(self._finished().table())

    def _finished(self) -> _ebb._Timings:
        if self._timings is None:
            raise Error("profile: the results are ready only after the `with` block")
        return self._timings


@contextmanager
def profile() -> Iterator[Profile]:
    """Times the eager operators that this thread runs inside a `with` block, backward ones too."""
    result, profiler = Profile(), _ebb._Profiler()
    try:
        yield result
    finally:
        result._timings = profiler.stop()


def _encoded(name: object) -> bytes:
    if not isinstance(name, str):
        raise Error(f"an input's name must be a str, not {type(name).__name__}")
    return name.encode("utf-8", "surrogateescape")


def _sizes(name: str, shape: Sequence[int | str]) -> list[int | bytes]:
    try:
        sizes = [_encoded(size) if isinstance(size, str) else operator.index(size) for size in shape]
        if not isinstance(shape, str) and all(isinstance(size, bytes) or 0 <= size < 2**63 for size in sizes):
            return sizes
    except TypeError:
        pass
    raise Error(
        f"cost: input {name!r}: expected a shape of symbols and sizes from 0 to 2^63-1, found {shape!r}"
    )


def cost_of(model: _ebb.LoadedModel, shapes: Mapping[str, Sequence[int | str]]) -> dict[str, Any]:
    named = [(_encoded(name), _sizes(name, shape)) for name, shape in shapes.items()]
    return dict(json.loads(_ebb._cost_json(model, named)))


def profile_of(model: _ebb.LoadedModel, feeds: Mapping[str, Any], seconds: float) -> Profile:
    return Profile(_ebb._profile_model(model, [(_encoded(name), x) for name, x in feeds.items()], seconds))
