"""Calling a module with other tensors in place of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ebb._ebb import Tensor
from ebb._types import Error
from ebb.nn._members import Kind
from ebb.nn._module import Module


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Calls `module` with the named parameters and buffers replaced. Tied ones stay tied."""
    given = parameter_and_buffer_dicts
    tensors = given if isinstance(given, Mapping) else {name: x for part in given for name, x in part.items()}
    own = dict(
        [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    )
    replacements: dict[int, Tensor] = {}
    for name, x in tensors.items():
        if name not in own:
            raise Error(f"functional_call: {type(module).__name__} has no parameter or buffer {name!r}")
        if replacements.setdefault(id(own[name]), x) is not x:
            raise Error(f"functional_call: {name!r} is tied to another tensor, which was given another value")
    places = [
        (owner, name, owner._members[name], x)
        for owner in module.modules()
        for name, x in owner._own(Kind.PARAMETER, Kind.BUFFER, Kind.TRANSIENT_BUFFER).items()
        if id(x) in replacements
    ]
    try:
        for owner, name, kind, x in places:
            owner._register(name, kind, replacements[id(x)])
        return module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        for owner, name, kind, x in places:
            owner._register(name, kind, x)
