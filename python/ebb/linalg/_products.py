"""What takes only products: powers, the exponential, and a few short forms."""

from __future__ import annotations

from collections.abc import Sequence

import ebb
from ebb._ebb import Tensor
from ebb._ops import products
from ebb._types import Error, float64
from ebb.amp import _in_float32
from ebb.linalg._elimination import inv
from ebb.linalg._lapack import identity, require_matrices


def matmul(input: Tensor, other: Tensor) -> Tensor:
    return input @ other


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    return products.cross(input, other, dim)


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    return (x.conj() * y).sum(dim)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return A.diagonal(offset, dim1, dim2)


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The first and the last may be vectors."""
    if len(tensors) < 2:
        raise Error("linalg.multi_dot: expected at least two tensors")
    first, *middle, last = tensors
    product = products.chain_matmul(
        first[None] if first.ndim == 1 else first, *middle, last[:, None] if last.ndim == 1 else last
    )
    return product.view(first.shape[:-1] + last.shape[1:])


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    x = ebb.atleast_1d(x)
    count = x.shape[-1] if N is None else N
    if count < 2:
        raise Error(f"linalg.vander: N is {count}; expected two or more")
    powers = x[..., None].expand(*x.shape, count - 1).cumprod(-1)
    return ebb.cat([ebb.ones_like(powers[..., :1]), powers], -1)


def matrix_power(A: Tensor, n: int) -> Tensor:
    require_matrices("matrix_power", A, square=True)
    if n < 0:
        return matrix_power(_in_float32(inv)(A), -n)
    if n < 2:
        return A.clone() if n else identity(A).expand(A.shape).clone()
    root = matrix_power(A, n // 2)
    return root @ root @ A if n % 2 else root @ root


def matrix_exp(A: Tensor) -> Tensor:
    """Halves each matrix until Taylor's series converges at once, and squares the sum as often."""
    require_matrices("matrix_exp", A, square=True)
    if not (A.is_floating_point() or A.is_complex()):
        raise Error(f"linalg.matrix_exp: expected a floating tensor, got {A.dtype}")
    if A.numel() == 0:
        return A.clone()
    x = A.to(float64.to_complex() if A.is_complex() else float64)
    norms = x.detach().abs().sum(-2, True).amax(-1, True)
    halvings = (2 * norms).log2().ceil().nan_to_num(0, 0, 0).clamp(0)
    x, total = x / 2.0**halvings, identity(x)
    for k in range(14, 0, -1):
        total = identity(x) + x @ total / k
    for done in range(int(halvings.max())):
        total = (total @ total).where(halvings > done, total)
    return total.to(A.dtype).contiguous()
