"""What a function can read besides its arguments, and whether any of it has changed.

A trace freezes all of that: options, children, hooks, closures, globals. Starting from the function, the walk
below follows each name that reachable code mentions, and notes how to read the same place again. If it meets
something that it cannot read, the surroundings always count as changed.
"""

from __future__ import annotations

import contextvars
import dataclasses
import functools
import logging
import operator
import random
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MappingView
from typing import Any

import numpy as np

from ebb import _ebb
from ebb._compiling.code import (
    IMMUTABLE_TYPE,
    imported_modules,
    is_foreign,
    is_installed,
    is_library_class,
    is_ours,
    is_written_in_c,
    mentions,
)
from ebb._ebb import Tensor
from ebb._layout import as_real
from ebb.nn._module import Module

_ABSENT = object()
_NUMBERS = (int, float, complex, str, bytes, np.generic)

# Ebb calls these without naming them, as Python does the special methods.
_IMPLICIT = {"forward", "backward", "setup_context"}
# Special methods that are followed only in a class that the code names, or can reach by `_ANY_CLASS`.
# They mention every option, so following them always would trace again for options that nothing reads.
_CONSTRUCTORS = {"__new__", "__init__", "__init_subclass__"}
_OF_DATACLASSES = {"__repr__", "__eq__", "__hash__", "__getstate__", "__setstate__"}
_ANY_CLASS = {"type", "__class__", "str", "repr", "hash"}
# Code that mentions one of these can read attributes that it does not name,
_REFLECTION = {"getattr", "hasattr", "setattr", "vars", "__dict__", "attrgetter", "__getattribute__"}
# and with one of these variables, anything at all.
_EVALUATION = {"eval", "exec", "globals", "__import__"}
# Books that Python and Module keep, which lead to nothing that is not reached in a better way.
_INSIDES = ("_native", "_members", "_built_in", "_abc_impl", "__dict__", "__builtins__")
# Types written in C that hold nothing besides what the walk reads, or nothing that a loss computes with.
_TRANSPARENT = (
    types.ModuleType, types.SimpleNamespace, types.GenericAlias, tuple, frozenset, BaseException,
    threading.local, type(threading.Lock()), type(threading.RLock()),
)  # fmt: skip


def _is_leftover(value: object) -> bool:
    """True for a tensor that a finished trace left behind, as in `self.attention = weights`."""
    return isinstance(value, Tensor) and not _ebb.has_data(as_real(value)) and not value.is_sparse


def _same(now: object, then: object) -> bool:
    if now is then or (_is_leftover(now) and _is_leftover(then)):
        return True
    if type(now) is not type(then):
        return False
    if isinstance(now, tuple) and isinstance(then, tuple):
        return len(now) == len(then) and (all(map(operator.is_, now, then)) or all(map(_same, now, then)))
    return isinstance(now, _NUMBERS) and bool(now == then)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _slot(descriptor: Any, owner: object) -> object:
    try:
        return descriptor.__get__(owner)
    except AttributeError:
        return _ABSENT


def _items(mapping: Mapping[Any, Any]) -> tuple[Any, ...]:
    return (*mapping, *mapping.values())


def _bytes(x: Tensor | np.ndarray[Any, Any]) -> tuple[Any, ...]:
    array = (x.float() if x.dtype.itemsize == 2 else x).numpy(force=True) if isinstance(x, Tensor) else x
    return (*array.shape, str(x.dtype), array.tobytes())


def _generator_state(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_legacy = isinstance(generator, np.random.RandomState)
    return repr((generator._bit_generator if is_legacy else generator.bit_generator).state)


def _context_value(variable: contextvars.ContextVar[object]) -> object:
    try:
        return variable.get()
    except LookupError:
        return _ABSENT


def _is_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError):
        return False
    return True


def _is_output(value: object) -> bool:
    """True for a logger or a standard stream, which a loss only writes to."""
    return isinstance(value, logging.Logger) or value is sys.stdout or value is sys.stderr


def _hides_state(value: object) -> bool:
    """True for an object, such as an iterator, that can change with no change to any attribute."""
    cls = type(value)
    if isinstance(value, _TRANSPARENT) or is_ours(cls.__module__) or not is_written_in_c(cls):
        return False
    is_code = callable(value) or hasattr(cls, "__get__")
    is_immutable = (
        value is None or value is Ellipsis or cls is slice or cls.__hash__ not in (None, object.__hash__)
    )
    return not (is_code or is_immutable)


class Surroundings:
    """A record of everything that some functions and modules can reach."""

    def __init__(self, *roots: object) -> None:
        self.tensors: list[Tensor] = []
        self.has_leftovers = False
        self._readings: list[tuple[Callable[[], object], object]] = []
        self._seen: dict[int, object] = {}
        self._pending = list(roots)
        self._names = set(_IMPLICIT)
        self._library_names: set[str] = set()  # Those that foreign code mentions, for its own objects.
        self._named_classes: set[type] = set()
        self._instantiated: set[type] = set()
        self._reflects = self._uses_any_class = self._is_unreadable = False
        self._owners: list[tuple[object, set[str]]] = []  # With the attributes that are noted so far.
        while self._pending:
            while self._pending:
                value = self._pending.pop()
                if isinstance(value, type):
                    self._named_classes.update(value.__mro__)
                self._visit(value)
            for owner, noted in self._owners:  # The code that was just found may mention more of them.
                self._note_attributes(owner, noted)

    def unchanged(self) -> bool:
        if self._is_unreadable:
            return False
        for read, then in self._readings:
            if (now := read()) is not then and not _same(now, then):
                return False
        return True

    def watch_elements(self, x: Tensor) -> None:
        """For a tensor that the trace takes as a constant. Others count as unchanged while they stay put."""
        self._note(_bytes, x, follow=False)

    def _note(self, read: Callable[..., object], *arguments: object, follow: bool = True) -> None:
        reading = functools.partial(read, *arguments)
        self._readings.append((reading, value := reading()))
        if follow:
            self._pending.append(value)

    def _visit(self, value: object) -> None:
        if id(value) not in self._seen and not isinstance(value, _NUMBERS) and not _is_output(value):
            self._seen[id(value)] = value
            self._explore(value)
            if not isinstance(value, Tensor):
                self._visit_classes(value if isinstance(value, type) else type(value))

    def _visit_classes(self, cls: type) -> None:
        if cls in self._instantiated and dataclasses.is_dataclass(cls):  # Two instances can be compared.
            self._named_classes.add(cls)
        self._instantiated.add(cls)
        for base in cls.__mro__:
            if not base.__flags__ & IMMUTABLE_TYPE and id(base) not in self._seen:
                self._seen[id(base)] = base
                self._owners.append((base, set()))

    def _explore(self, value: Any) -> None:
        if isinstance(value, Tensor) and value.is_complex():
            self._note(_items, vars(value))
        elif isinstance(value, Tensor):
            self._explore_tensor(value)
        elif isinstance(value, types.FunctionType):
            self._explore_function(value)
        elif isinstance(value, np.ndarray):
            self._note(_bytes, value, follow=False)
            if value.dtype == object:
                self._pending += value.flat
        elif isinstance(value, random.SystemRandom):
            self._is_unreadable = True
        elif isinstance(value, random.Random | np.random.RandomState | np.random.Generator):
            self._note(_generator_state, value, follow=False)
        elif isinstance(value, dict | types.MappingProxyType):
            self._note(_items, value)
        elif isinstance(value, list | set | deque | MappingView):
            self._note(tuple, value)
        elif isinstance(value, contextvars.ContextVar):
            self._note(_context_value, value)
        elif isinstance(value, Module):
            self._note(_items, value._members, follow=False)
            self._note(getattr, value._native, "training")
            if value._native.settings():
                self._note(lambda native: tuple(native.settings().values()), value._native, follow=False)
        elif _is_buffer(value):
            self._note(lambda buffer: memoryview(buffer).tobytes(), value, follow=False)
        else:
            self._is_unreadable |= _hides_state(value)
        self._pending += _fixed_parts(value)
        if not isinstance(value, Tensor) or vars(value):
            self._owners.append((value, set()))

    def _explore_tensor(self, x: Tensor) -> None:
        self.has_leftovers |= _is_leftover(x)
        if _ebb.has_data(x):
            self.tensors.append(x)
            self._note(_ebb.gradient_hooks, x)

    def _explore_function(self, function: types.FunctionType) -> None:
        variables, names, _ = mentions(function.__code__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name in variables:
                self._note(_contents, cell)
        self._pending += [function.__defaults__, function.__kwdefaults__]
        global_names = variables.difference(function.__code__.co_freevars)
        if is_foreign(function):
            self._explore_foreign(function, global_names, names)
            return
        self._names |= names
        if is_ours(function.__globals__.get("__name__")):  # It keeps no options in globals.
            return
        self._reflects |= not names.isdisjoint(_REFLECTION)
        self._is_unreadable |= "import_module" in names or not global_names.isdisjoint(_EVALUATION)
        self._uses_any_class |= not _ANY_CLASS.isdisjoint(global_names | (names & {"__class__"}))
        for name in global_names:
            self._note(function.__globals__.get, name, _ABSENT)
        for name in imported_modules(function):
            self._note(sys.modules.get, name)

    def _explore_foreign(
        self, function: types.FunctionType, global_names: frozenset[str], names: frozenset[str]
    ) -> None:
        """A library's method reads its own object. Its functions are followed to the edge of their file."""
        self._library_names |= names
        if "." in function.__qualname__ or str(function.__module__).startswith("numpy"):
            return
        self._reflects |= "getattr" in global_names
        for name in global_names:
            value = function.__globals__.get(name)
            is_neighbour = isinstance(value, types.FunctionType) and value.__globals__ is function.__globals__
            if is_neighbour or not (callable(value) or isinstance(value, types.ModuleType)):
                self._note(function.__globals__.get, name)

    def _note_attributes(self, owner: Any, noted: set[str]) -> None:
        if isinstance(owner, types.ModuleType) and is_ours(owner.__name__):
            return
        attributes = getattr(owner, "__dict__", {})
        is_read = self._attribute_filter(owner)
        for name, value in list(attributes.items()):
            if name not in noted and name not in _INSIDES and is_read(name, value):
                noted.add(name)
                self._note(attributes.get, name, _ABSENT)
        if hasattr(owner, "__dict__") and "" not in noted:
            noted.add("")  # A new attribute may hide the class's, as a first hook or a new `forward` does.
            self._note(len, attributes)
        for cls in type(owner).__mro__:
            for name, slot in vars(cls).items() if "__slots__" in vars(cls) else ():
                if isinstance(slot, types.MemberDescriptorType) and name not in noted and is_read(name, None):
                    noted.add(name)
                    self._note(_slot, slot, owner)

    def _attribute_filter(self, owner: Any) -> Callable[[str, object], bool]:
        """Tells by an attribute's name and value whether the code that is found so far could read it."""
        classes = (owner if isinstance(owner, type) else type(owner)).__mro__[:-1]
        wanted, skipped = self._names, set()
        if isinstance(owner, types.ModuleType):
            takes_all = self._reflects and not is_installed(owner.__name__)
        elif isinstance(owner, type):
            takes_all = self._reflects and not (
                is_library_class(owner) or is_ours(owner.__module__) or owner.__flags__ & IMMUTABLE_TYPE
            )
            if not (self._uses_any_class or owner in self._named_classes):
                skipped = _CONSTRUCTORS | (_OF_DATACLASSES if dataclasses.is_dataclass(owner) else set())
        else:
            takes_all = self._reflects or isinstance(owner, Mapping)
        if isinstance(owner, Module):
            wanted = {*wanted, *owner._members}
            takes_all |= any(is_ours(cls.__module__) and cls is not Module for cls in classes)
        is_of_library = any(map(is_library_class, classes))

        def is_read(name: str, value: object) -> bool:
            if name in skipped:
                return False
            if str(name).startswith("__") and name.endswith("__"):
                return name in wanted or callable(value) or isinstance(value, classmethod)
            return takes_all or name in wanted or (is_of_library and name in self._library_names)

        return is_read


def _fixed_parts(value: Any) -> Iterator[object]:
    """What an object leads to and cannot be made to let go of."""
    if isinstance(value, tuple | frozenset):
        yield from value
    elif isinstance(value, types.MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, types.BuiltinMethodType | types.MethodWrapperType):
        yield value.__self__
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, property):
        yield from (value.fget, value.fset)
    elif isinstance(value, functools.cached_property):
        yield value.func
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
    elif isinstance(value, weakref.ref):
        yield value()
    yield getattr(value, "__dict__", {}).get("__wrapped__")
