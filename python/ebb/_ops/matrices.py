"""The spellings of linear algebra that are outside `ebb.linalg`, which loads on first use."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import ebb
from ebb import _ebb
from ebb._ebb import Tensor
from ebb._ops.arguments import require_rank
from ebb.amp import _in_float32

__all__ = [
    "cholesky", "cholesky_inverse", "cholesky_solve", "det", "geqrf", "inverse", "logdet", "lu", "lu_solve",
    "lu_unpack", "matrix_exp", "matrix_power", "orgqr", "ormqr", "pca_lowrank", "pinverse", "qr", "slogdet",
    "svd", "svd_lowrank", "triangular_solve",
]  # fmt: skip


class _Singular(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


class _Solved(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


def column_major(x: Tensor) -> Tensor:
    """The layout in which LAPACK, and so PyTorch, gives matrices."""
    return x.mT.contiguous().mT


def det(input: Tensor) -> Tensor:
    return ebb.linalg.det(input)


def slogdet(input: Tensor) -> tuple[Tensor, Tensor]:
    return ebb.linalg.slogdet(input)


def logdet(input: Tensor) -> Tensor:
    sign, size = slogdet(input)
    return sign.log() + size if input.is_complex() else _ebb.where(sign < 0, math.nan, size)


def inverse(input: Tensor) -> Tensor:
    return ebb.linalg.inv(input)


@_in_float32
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    return ebb.linalg.pinv(input, rtol=rcond)


def matrix_exp(input: Tensor) -> Tensor:
    return ebb.linalg.matrix_exp(input)


def matrix_power(input: Tensor, n: int) -> Tensor:
    return ebb.linalg.matrix_power(input, n)


def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    return ebb.linalg.cholesky(input, upper=upper)


@_in_float32
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Solves A x = `input`, where `input2` is A's Cholesky factor."""
    lower = input2.mH if upper else input2
    halfway = ebb.linalg.solve_triangular(lower, input, upper=False)
    return ebb.linalg.solve_triangular(lower.mH, halfway, upper=True)


@_in_float32
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    require_rank("cholesky_inverse", input, 2)
    if input.requires_grad:  # PyTorch gives the unread triangle a gradient too, as if it held zeros.
        factor = input.mH if upper else input
        factor = factor - factor.detach().triu(1)
        return inverse(factor @ factor.mH)
    return cholesky_solve(ebb.eye(input.shape[-1], dtype=input.dtype), input, upper)


@_in_float32
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    x = ebb.linalg.solve_triangular(
        A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular
    )
    return _Solved(x, column_major(A.expand(x.shape[:-2] + A.shape[-2:]).clone()))


@_in_float32
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    return ebb.linalg.lu_factor_ex(A, pivot=pivot)[: 3 if get_infos else 2]


@_in_float32
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    return ebb.linalg.lu_solve(LU_data, LU_pivots, input)


def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    return ebb.linalg._elimination.unpack(LU_data, LU_pivots, unpack_data, unpack_pivots)


def qr(input: Tensor, some: bool = True) -> tuple[Tensor, Tensor]:
    return ebb.linalg.qr(input, "reduced" if some else "complete")


@_in_float32
def geqrf(input: Tensor) -> tuple[Tensor, Tensor]:
    return ebb.linalg._orthogonal.reflectors(input)


def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    return ebb.linalg.householder_product(input, input2)


@_in_float32
def ormqr(input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    q = orgqr(ebb.constant_pad_nd(input, (0, input.shape[-2] - input.shape[-1])), tau)
    q = q.mH if transpose else q
    return column_major(q @ other if left else other @ q)


def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """Gives V, where `linalg.svd` gives its adjoint."""
    if compute_uv:
        u, s, vh = ebb.linalg.svd(input, full_matrices=not some)
        return _Singular(u, s, vh.mH)
    *batch, rows, columns = input.shape
    u, v = (input.new_zeros(*batch, size, size) for size in (rows, columns))
    return _Singular(u, ebb.linalg.svdvals(input), v)


def svd_lowrank(A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None) -> Any:
    """Estimates the first `q` singular values and vectors of A - M, from a random projection."""
    x = A if M is None else A - M
    basis = qr(x @ ebb.randn(x.shape[-1], 6 if q is None else q, dtype=x.dtype))[0]
    for _ in range(2 if niter is None else niter):
        basis = qr(x @ qr(x.mH @ basis)[0])[0]
    u, s, v = svd(basis.mH @ x)
    return basis @ u, s, v


def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> Any:
    return svd_lowrank(
        A, min(6, *A.shape[-2:]) if q is None else q, niter, A.mean(-2, True) if center else None
    )
