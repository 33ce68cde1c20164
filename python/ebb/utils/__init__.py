"""Checkpointing and data loading."""

from typing import Any

from ebb._lazy import lazy_attribute


def __getattr__(name: str) -> Any:
    return lazy_attribute(__name__, name, {"checkpoint": None, "data": None})
