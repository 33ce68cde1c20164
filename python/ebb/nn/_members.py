"""A module's members: its parameters, buffers and children."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from enum import IntEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ebb.nn._module import Module


class Kind(IntEnum):
    """As Module::Member::Kind."""

    PARAMETER = 0
    BUFFER = 1
    TRANSIENT_BUFFER = 2
    CHILD = 3


BUFFERS = (Kind.BUFFER, Kind.TRANSIENT_BUFFER)


def dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Members(MutableMapping[str, Any]):
    """A module's members of some kinds. Changing this changes the module. A new one is of the first kind."""

    def __init__(self, module: Module, *kinds: Kind) -> None:
        self._module, self._kinds = module, kinds

    def __getitem__(self, name: str) -> Any:
        if self._module._members.get(name) not in self._kinds:
            raise KeyError(name)
        return vars(self._module)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._module._register(name, self._module._members[name] if name in self else self._kinds[0], value)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        delattr(self._module, name)

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, kind in self._module._members.items() if kind in self._kinds])

    def __len__(self) -> int:
        return sum(1 for _ in self)
