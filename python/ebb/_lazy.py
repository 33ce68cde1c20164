"""Loading submodules on first use, so that running a model never imports the training code."""

import importlib
from collections.abc import Mapping
from typing import Any


def lazy_attribute(package: str, name: str, homes: Mapping[str, str | None]) -> Any:
    """`homes` gives, for each name, the submodule that defines it, or None if it is a submodule itself."""
    if name not in homes:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    module = importlib.import_module(f"{package}.{homes[name] or name}")
    return getattr(module, name) if homes[name] else module
