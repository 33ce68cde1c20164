"""Norms."""

from __future__ import annotations

from ebb import _math
from ebb._ebb import Tensor
from ebb._math import Dims
from ebb._types import Error

__all__ = ["norm", "vector_norm"]


def vector_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _math.norm(x, ord, dim, keepdim)


def norm(x: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Vector norms, and the Frobenius norm."""
    axes = x.ndim if dim is None else 1 if isinstance(dim, int) else len(dim)
    if axes > 1 and ord not in (None, "fro"):
        raise Error(f'linalg.norm: the matrix norm {ord!r} is not supported; only "fro" is')
    return _math.norm(x, ord, dim, keepdim)
