"""Products of vectors and matrices, and distances between rows."""

from __future__ import annotations

import functools
import operator
import string
from collections.abc import Sequence
from typing import Any, cast

import ebb
from ebb import _ebb
from ebb._creation import triu_indices
from ebb._ebb import Tensor
from ebb._layout import arranged_like
from ebb._ops.arguments import axis_of, require_floating, require_one_of, require_rank, row_major
from ebb._types import Error, bool_, float64, int64
from ebb.amp import _full_precision, _in_float32, get_autocast_dtype

__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "cdist", "chain_matmul", "cross", "dot", "einsum",
    "ger", "inner", "kron", "mm", "mv", "outer", "pdist", "tensordot", "vdot",
]  # fmt: skip


def _unrounded_product(a: Tensor, b: Tensor) -> Tensor:
    """For what PyTorch computes as a product with a vector, which autocast leaves alone."""
    return cast(Tensor, _full_precision(operator.matmul)(a, b)) if _ebb.autocast_dtype() else a @ b


def _product(name: str, a: Tensor, b: Tensor, ranks: tuple[int, int]) -> Tensor:
    if (a.ndim, b.ndim) != ranks or a.shape[:-2] != b.shape[:-2]:
        raise Error(
            f"{name}: expected tensors of {ranks[0]} and {ranks[1]} dimensions, with no broadcasting; "
            f"got shapes {list(a.shape)} and {list(b.shape)}"
        )
    return _unrounded_product(a, b) if b.ndim == 1 else a @ b


def dot(input: Tensor, other: Tensor) -> Tensor:
    return _product("dot", input, other, (1, 1))


def vdot(input: Tensor, other: Tensor) -> Tensor:
    return _product("vdot", input.conj(), other, (1, 1))


def mv(input: Tensor, vec: Tensor) -> Tensor:
    return _product("mv", input, vec, (2, 1))


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return _product("mm", input, mat2, (2, 2))


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    return _product("bmm", input, mat2, (3, 3))


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    if (input.ndim, vec2.ndim) != (1, 1):
        raise Error(f"outer: expected vectors, got shapes {list(input.shape)} and {list(vec2.shape)}")
    return input[:, None] * vec2


ger = outer


def _add_product(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    if not (product.dtype.is_floating_point or product.dtype.is_complex):
        number = bool if product.dtype is bool_ else int
        beta, alpha = number(beta), number(alpha)
    scaled = product if alpha == 1 else product * alpha
    if beta == 0:
        return scaled
    addend = input if input.dtype is product.dtype or input.is_complex() else _ebb.autocast_operand(input)
    return scaled.add(addend.expand_as(product), alpha=beta)


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _add_product(input, mm(mat1, mat2), beta, alpha)


def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _add_product(input, mv(mat, vec), beta, alpha)


def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = outer(vec1, vec2)
    total = _add_product(input, product.to(ebb.promote_types(input.dtype, product.dtype)), beta, alpha)
    return arranged_like(total, input) if input.shape == total.shape else total


def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _add_product(input, bmm(batch1, batch2), beta, alpha)


def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    require_rank("addbmm", batch1, 3, 3)
    require_rank("addbmm", batch2, 3, 3)
    left, right = (_ebb.autocast_operand(x) if x.is_floating_point() else x for x in (batch1, batch2))
    return _add_product(input, tensordot(left, right, ([0, 2], [0, 1])), beta, alpha)


def _is_one(size: int) -> bool:
    """A size that a trace leaves open counts as more."""
    return type(size) is int and size == 1


def tensordot(a: Tensor, b: Tensor, dims: int | Tensor | Sequence[Sequence[int]] = 2) -> Tensor:
    if isinstance(dims, Tensor):
        return tensordot(a, b, int(dims) if dims.numel() == 1 else dims.tolist())
    if not isinstance(dims, int):
        left, right = dims
        a, b, dims = a.movedim(left, range(-len(left), 0)), b.movedim(right, range(len(right))), len(left)
    kept, summed = a.shape[: a.ndim - dims], a.shape[a.ndim - dims :]
    if not 0 <= dims <= min(a.ndim, b.ndim) or any(
        m != n and 1 not in (m, n) for m, n in zip(summed, b.shape, strict=False)
    ):
        raise Error(f"tensordot: cannot contract {dims} dimensions of {list(a.shape)} and {list(b.shape)}")
    if summed != b.shape[:dims]:
        summed = _ebb.broadcast_shapes(summed, b.shape[:dims])
        a, b = a.expand(kept + summed), b.expand(summed + b.shape[dims:])
    rows, columns = a.reshape(kept.numel(), summed.numel()), b.reshape(summed.numel(), b.shape[dims:].numel())
    is_dot = _is_one(rows.shape[0]) and _is_one(columns.shape[1])
    product = _unrounded_product(rows, columns) if is_dot else rows @ columns
    return product.reshape((*kept, *b.shape[dims:]))


def inner(input: Tensor, other: Tensor) -> Tensor:
    if not (input.ndim and other.ndim):
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise Error(f"inner: the last sizes of {list(input.shape)} and {list(other.shape)} differ")
    return tensordot(input, other, ([-1], [-1]))


def einsum(equation: Any, *operands: Any) -> Tensor:
    """Takes an equation and tensors, or each tensor followed by a list of numbers for its axes."""
    if not isinstance(equation, str):
        parts = (equation, *operands)
        terms = ["".join(map(_letter, axes)) for axes in parts[1::2]]
        result = "->" + "".join(map(_letter, parts[-1])) if len(parts) % 2 else ""
        equation, operands = ",".join(terms) + result, parts[: 2 * len(terms) : 2]
    tensors = [x for group in operands for x in _listed(group)]
    if _ebb.autocast_dtype() and all(x.is_floating_point() for x in tensors):
        return _autocast_einsum(equation, tensors)
    y = _ebb.einsum(equation, tensors)
    if len(tensors) == 1 and not y.is_floating_point() and y.dtype is not int64:
        letters = [each for each in equation.partition("->")[0] if each.isalpha()]
        if y.ndim < tensors[0].ndim - len(letters) + len(set(letters)):  # A plain sum of integers is int64.
            return _ebb.einsum(equation, [tensors[0].long()])
    return y


def _labels(term: str, rank: int) -> list[str | int]:
    """A letter for each axis. Those under the ellipsis are counted from its end."""
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]


def _autocast_einsum(equation: str, tensors: list[Tensor]) -> Tensor:
    """PyTorch joins the operands from the left. Autocast rounds only a step that sums over both sides."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    spanned = [
        {label for label, size in zip(_labels(term, x.ndim), x.shape, strict=False) if not _is_one(size)}
        for term, x in zip(inputs.split(","), tensors, strict=False)
    ]
    kept = {*result, *(range(-max(x.ndim for x in tensors), 0) if "..." in result or not arrow else ())}
    dtype = tensors[0].dtype
    for i, labels in enumerate(spanned[1:], 1):
        summed = labels.intersection(set().union(*spanned[:i])).difference(kept, *spanned[i + 1 :])
        dtype = ebb.promote_types(dtype, tensors[i].dtype)
        if summed and dtype is not float64:
            dtype = get_autocast_dtype("cpu")
    return _full_precision(_ebb.einsum)(equation, [x.to(dtype) for x in tensors])


def _letter(axis: Any) -> str:
    return "..." if axis is Ellipsis else (string.ascii_uppercase + string.ascii_lowercase)[int(axis)]


def _listed(group: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [group] if isinstance(group, Tensor) else group


def chain_matmul(*matrices: Tensor) -> Tensor:
    """Multiplies in the order that takes the fewest operations."""
    for matrix in matrices:
        require_rank("chain_matmul", matrix, 2, 2)
    if len(matrices) < 2:
        return matrices[0].clone()
    sizes = [matrices[0].shape[0], *(matrix.shape[1] for matrix in matrices)]

    @functools.cache
    def best(start: int, stop: int) -> tuple[int, int]:
        """The cost of that part of the chain, and where to cut it."""
        return min(
            (
                (best(start, cut)[0] + best(cut, stop)[0] + sizes[start] * sizes[cut] * sizes[stop], cut)
                for cut in range(start + 1, stop)
            ),
            default=(0, start),
        )

    def multiply(start: int, stop: int) -> Tensor:
        cut = best(start, stop)[1]
        return matrices[start] if cut == start else multiply(start, cut) @ multiply(cut, stop)

    return multiply(0, len(matrices))


def kron(input: Tensor, other: Tensor) -> Tensor:
    rank = max(input.ndim, other.ndim)
    left, right = ((*[1] * (rank - x.ndim), *x.shape) for x in (input, other))
    outside = input.reshape([size for each in left for size in (each, 1)])
    inside = other.reshape([size for each in right for size in (1, each)])
    return (outside * inside).reshape([m * n for m, n in zip(left, right, strict=True)])


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """By default, along the first dimension of size 3."""
    dim = axis_of(
        "cross", next((i for i, n in enumerate(input.shape) if n == 3), 0) if dim is None else dim, input
    )
    if input.ndim != other.ndim or (input.shape[dim], other.shape[dim]) != (3, 3):
        raise Error(f"cross: dimension {dim} of {list(input.shape)} and {list(other.shape)} must have size 3")
    (a, b, c), (x, y, z) = input.unbind(dim), other.unbind(dim)
    return row_major(ebb.stack([b * z - c * y, c * x - a * z, a * y - b * x], dim))


_DIFFERENCES_AT_ONCE = 1 << 22


@_in_float32
def cdist(
    x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Tensor:
    """The distance of each row of `x1` from each row of `x2`."""
    by_product = {
        "use_mm_for_euclid_dist_if_necessary": max(x1.shape[-2:-1] + x2.shape[-2:-1], default=0) > 25,
        "use_mm_for_euclid_dist": True,
        "donot_use_mm_for_euclid_dist": False,
    }
    require_one_of("cdist", "compute_mode", compute_mode, by_product)
    require_floating("cdist", x1)
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1] or p < 0:
        raise Error(f"cdist: cannot take {p}-norms between rows of {list(x1.shape)} and {list(x2.shape)}")
    if p == 2 and by_product[compute_mode]:
        # One product adds up |a|^2 + |b|^2 - 2 a.b, if each side brings its squares and a column of ones.
        a, b = (x.square().sum(-1, True) for x in (x1, x2))
        left = _ebb.cat([-2 * x1, a, _ebb.full_like(a, 1)], -1)
        squares = left @ _ebb.cat([x2, _ebb.full_like(b, 1), b], -1).mT
        return _ebb.where(squares <= 0, 0, _ebb.where(squares <= 0, 1, squares).sqrt())
    if x1.shape[-1] == 0:
        return x1 @ x2.mT
    rows = max(_DIFFERENCES_AT_ONCE // max(x2.numel(), 1), 1)
    parts = [(some[..., None, :] - x2[..., None, :, :]).norm(p, -1) for some in x1.split(rows, -2)]
    return row_major(_ebb.cat(parts, -2))


def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The distances between all pairs of rows."""
    require_rank("pdist", input, 2, 2)
    first, second = triu_indices(len(input), len(input), 1)
    return cdist(input, input, p, "donot_use_mm_for_euclid_dist")[first, second].to(input.dtype)
