"""Modules that hold other modules, or parameters."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

from ebb._ebb import Tensor
from ebb.nn._members import Kind
from ebb.nn._module import Module
from ebb.nn.parameter import Parameter

Item = TypeVar("Item")


class _Container(Module, Generic[Item]):
    _item_kind: ClassVar[Kind] = Kind.CHILD

    def _items(self) -> dict[str, Item]:
        return self._own(self._item_kind)

    def _put(self, name: str, item: Any) -> None:
        if self._item_kind is Kind.PARAMETER and isinstance(item, Tensor) and not isinstance(item, Parameter):
            item = Parameter(item)
        self._register_checked(name, self._item_kind, item)

    def __len__(self) -> int:
        return len(self._items())


class _List(_Container[Item]):
    def __iter__(self) -> Iterator[Item]:
        return iter(self._items().values())

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Item | Self:
        if not isinstance(index, slice):
            item: Item = self.__dict__.get(str(index))  # type: ignore[assignment]
            return [*self][index] if item is None or isinstance(self, Sequential) else item
        part = type(self)()
        for position, (name, item) in enumerate([*self._items().items()][index]):
            part._put(name if isinstance(self, Sequential) else str(position), item)
        return part

    def __setitem__(self, index: int, item: Item) -> None:
        self._put([*self._items()][index], item)

    def __delitem__(self, index: int | slice) -> None:
        items = [*self]
        del items[index]
        self._replace(items)

    def _replace(self, items: list[Item]) -> None:
        for name in self._items():
            delattr(self, name)
        self.extend(items)

    def append(self, item: Item) -> Self:
        return self.extend([item])

    def extend(self, items: Iterable[Item]) -> Self:
        for position, item in enumerate([*items], len(self)):
            if str(position) in self._members:  # A slice keeps its names, which need not start at zero.
                self._replace([*self])
            self._put(str(position), item)
        return self

    def __iadd__(self, items: Iterable[Item]) -> Self:
        return self.extend(items)

    def __add__(self, items: Iterable[Item]) -> Self:
        return type(self)().extend([*self, *items])

    def insert(self, index: int, item: Item) -> None:
        items = [*self]
        self.append(item)  # Checks it before anything is taken apart.
        items.insert(index, item)
        self._replace(items)

    def pop(self, index: int = -1) -> Item:
        item = self[index]
        del self[index]
        return item


class _Dict(_Container[Item]):
    def __getitem__(self, key: str) -> Item:
        if self._members.get(key) is not self._item_kind:
            raise KeyError(key)
        item: Item = self.__dict__[key]
        return item

    def __setitem__(self, key: str, item: Item) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __contains__(self, key: str) -> bool:
        return self._members.get(key) is self._item_kind

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def keys(self) -> KeysView[str]:
        return self._items().keys()

    def values(self) -> ValuesView[Item]:
        return self._items().values()

    def items(self) -> ItemsView[str, Item]:
        return self._items().items()

    def pop(self, key: str) -> Item:
        item = self[key]
        delattr(self, key)
        return item

    def get(self, key: str, default: Any = None) -> Any:
        return self._items().get(key, default)

    def clear(self) -> None:
        for key in list(self):
            delattr(self, key)

    def update(self, items: Mapping[str, Item] | Iterable[tuple[str, Item]]) -> None:
        for key, item in dict(items).items():
            self._put(key, item)


class ModuleList(_List[Module]):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(modules or [])


class ModuleDict(_Dict[Module]):
    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(modules or {})


class ParameterList(_List[Tensor]):
    _item_kind = Kind.PARAMETER

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(values or [])


class ParameterDict(_Dict[Tensor]):
    _item_kind = Kind.PARAMETER

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None) -> None:
        super().__init__()
        self.update(parameters or {})


class Sequential(_List[Module]):
    """Feeds each module's output to the next. Takes the modules, or one dict that names them."""

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self._put(name, module)
        else:
            self.extend(modules)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
