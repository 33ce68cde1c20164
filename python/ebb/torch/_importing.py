"""Answers `import torch`, and `import torch.anything`, with Ebb's modules."""

from __future__ import annotations

import importlib
import importlib.util
import multiprocessing.spawn
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import ebb
from ebb import _types
from ebb._types import Error
from ebb.torch._private import NAMES, Version

# The release whose behaviour Ebb is tested against. Programs compare it to choose between old and new calls.
_VERSION = Version("2.16.0+ebb")
_ONLY_EBBS = ("export", "torch")  # PyTorch's `export` is another thing.


def _public_names() -> list[str]:
    return [name for name in dir(ebb) if name[0] != "_" and name not in _ONLY_EBBS]


def _make_torch() -> ModuleType:
    """A module of its own, so that what a program assigns to `torch.name` leaves `ebb.name` alone."""
    torch = importlib.util.module_from_spec(ModuleSpec("torch", None, is_package=True))

    def look_up(name: str) -> Any:
        if name == "__all__":
            return _public_names()
        home = ebb.torch if name in ("compile", "load", "save") else ebb
        if name in _ONLY_EBBS or name.startswith("__") or not hasattr(home, name):
            raise AttributeError(f"Ebb, which stands in for PyTorch here, has no torch.{name}")
        vars(torch)[name] = value = getattr(home, name)
        return value

    vars(torch).update(
        __version__=_VERSION, __file__=ebb.torch.__file__, __getattr__=look_up, __dir__=_public_names
    )
    vars(torch).update(NAMES)
    return torch


def _submodule(parent: Any, name: str) -> Any:
    found = getattr(parent, name, None)
    if found is None and isinstance(parent, ModuleType) and parent.__name__ != "torch":
        found = importlib.util.find_spec(path := f"{parent.__name__}.{name}") and importlib.import_module(
            path
        )
    return found if isinstance(found, ModuleType | SimpleNamespace) else None


class _Finder:
    """Finds and loads the submodules of `torch`. Each is the very module that `ebb` has by that name."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        parent, _, child = name.rpartition(".")
        if parent.partition(".")[0] != "torch":
            return None
        module = _submodule(sys.modules[parent], child)
        return None if module is None else ModuleSpec(name, self, loader_state=module)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: Any) -> None:
        module = placeholder.__spec__.loader_state
        # What is one file here, or only a namespace, may be a package in PyTorch.
        package = {"__path__": [], "__spec__": None, "__name__": placeholder.__name__}
        vars(module).update(package | vars(module))
        sys.modules[placeholder.__name__] = module
        if (
            placeholder.__name__ == "torch.nn.utils"
        ):  # Importing these would hide the functions of those names.
            for name in ("spectral_norm", "weight_norm"):
                sys.modules[f"torch.nn.utils.{name}"] = module._weight_norms


class _InstallWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return install, ()


def _install_in_spawned_processes() -> None:
    """Such a process unpickles what its parent prepared, and only then imports the program again."""
    prepare = multiprocessing.spawn.get_preparation_data

    def prepare_with_ebb(name: str) -> dict[str, Any]:
        return {**prepare(name), "ebb.torch": _InstallWhenUnpickled()}

    multiprocessing.spawn.get_preparation_data = prepare_with_ebb


def install() -> None:
    """From now on `import torch` gives Ebb, in this process and in those that `multiprocessing` starts.

    It raises if PyTorch itself has been imported, since the two libraries' tensors do not mix.
    """
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    if sys.modules.get("torch") is not None:
        raise Error("install: PyTorch is already imported; call ebb.torch.install() before `import torch`")
    sys.modules["torch"] = _make_torch()
    sys.meta_path.insert(0, _Finder())
    _types.printed_package = "torch"
    _install_in_spawned_processes()
    importlib.import_module("ebb.multiprocessing")  # PyTorch shares what Python's own module sends, too.
