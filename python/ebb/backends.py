"""Lets scripts look for GPU libraries, and set their switches. There are none to affect."""

from types import SimpleNamespace

from ebb.cuda import is_available as _is_available

__all__ = ["cudnn", "mps"]

cudnn = SimpleNamespace(is_available=_is_available, enabled=False, benchmark=False, deterministic=False)
mps = SimpleNamespace(is_available=_is_available)
