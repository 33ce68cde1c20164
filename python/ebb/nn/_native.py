"""The base of the modules that are written in C++."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, ClassVar

from ebb import _ebb, _types
from ebb._devices import names_gpu
from ebb._ebb import NativeModule, Tensor
from ebb.nn._members import Kind
from ebb.nn._module import Module
from ebb.nn.parameter import Parameter


class Layer(Module):
    """A module that is written in C++. Its options are attributes, which can be read and changed."""

    _kind: ClassVar[str]
    _deleted: frozenset[str] = frozenset()  # Members that the C++ half still looks for.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if (
            cls.__module__.startswith("ebb.nn.")
            and not cls.__name__.startswith("_")
            and "_kind" not in vars(cls)
        ):
            cls._kind = cls.__name__
            Module._built_in[cls._kind] = cls

    def __init__(self) -> None:
        self._build({})

    def _build(self, arguments: Mapping[str, Any], **changed: Any) -> None:
        """Takes a constructor's `locals()`. An argument that the C++ layer does not know raises."""
        settings = {**arguments, **changed}
        settings.pop("self", None)
        where = settings.pop("device", None)
        on_gpu = _ebb.creates_on_gpu() if where is None else names_gpu(where)
        dtype = settings.pop("dtype", None)
        with _types.CPU if _ebb.creates_on_gpu() else nullcontext():
            self._attach(NativeModule.make(self._kind, settings))
        if dtype is not None or _types.default_dtype() is not _types.float32:
            self._native.to(dtype or _types.default_dtype())
        if on_gpu:
            self.cuda()
        # PyTorch's layers with weights and no children end their constructors with this call.
        overridden = type(self).reset_parameters is not Layer.reset_parameters
        if overridden and self._parameters and not self._modules:
            self.reset_parameters()

    def forward(self, input: Tensor) -> Any:
        return self._native.forward(input)

    def reset_parameters(self) -> None:
        self._native.reset_parameters()

    def _settings(self) -> dict[str, Any]:
        return self._native.settings() if "_native" in self.__dict__ else {}

    def __getattr__(self, name: str) -> Any:
        settings = self._settings()
        return settings[name] if name in settings else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._deleted and name not in self._members and not isinstance(value, Parameter | Module):
            self.register_buffer(name, value, persistent=False)  # A computed weight, as in weight dropout.
        elif (
            name in self._settings()
            and name not in self._members
            and not isinstance(value, Module | Parameter)
        ):
            self._configure(name, value)
        else:
            super().__setattr__(name, value)

    def _configure(self, name: str, value: Any) -> None:
        self._native.configure({name: value})

    def __delattr__(self, name: str) -> None:
        if self._members.get(name, Kind.CHILD) is not Kind.CHILD:
            self._deleted |= {name}
        super().__delattr__(name)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._settings().items() if value is not None)
