"""Sparse tensors as lists of coordinates, such as graphs, to multiply dense matrices by."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from ebb import _ebb, _types
from ebb._creation import as_tensor
from ebb._ebb import Tensor
from ebb._methods.registry import attach
from ebb._ops.embedding import embedding_bag
from ebb._types import Device, Error, Size

__all__ = ["FloatTensor", "SparseTensor", "addmm", "mm", "sparse_coo", "sparse_coo_tensor", "sum"]


sparse_coo = _types.layout("sparse_coo")


class SparseTensor:
    """What `sparse_coo_tensor` and `to_sparse` give. It is not a `Tensor`, so other functions refuse it.
    Entries at the same place add up. Gradients reach its values."""

    is_sparse = True
    is_cuda = False
    layout = sparse_coo
    device = _types.device()

    def __init__(
        self, indices: Tensor, values: Tensor, shape: Sequence[int], coalesced: bool = False
    ) -> None:
        self._places, self._entries, self._coalesced = indices, values, coalesced
        self.shape = Size(shape)

    @property
    def dtype(self) -> _types.dtype:
        return self._entries.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def requires_grad(self) -> bool:
        return self._entries.requires_grad

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def __len__(self) -> int:
        return self.shape[0]

    def _indices(self) -> Tensor:
        return self._places

    def _values(self) -> Tensor:
        return self._entries.detach()

    def _nnz(self) -> int:
        return len(self._entries)

    def is_coalesced(self) -> bool:
        return self._coalesced

    def indices(self) -> Tensor:
        self.values()
        return self._places

    def values(self) -> Tensor:
        if not self._coalesced:
            raise Error("a sparse tensor shows its indices and values only after coalesce()")
        return self._entries

    def _with(self, values: Tensor) -> SparseTensor:
        if values is self._entries:
            return self
        return SparseTensor(self._places, values, self.shape, self._coalesced)

    def _positions(self) -> Tensor:
        """Of each entry, in the row-major order of the sparse axes."""
        strides = as_tensor(_ebb.row_major_strides(self.shape[: len(self._places)]), _types.int64)
        return (self._places * strides.unsqueeze(1)).sum(0)

    def coalesce(self) -> SparseTensor:
        """The same tensor, with its entries in order and one for each place."""
        if self._coalesced:
            return self
        distinct, groups = self._positions().unique(return_inverse=True)
        places = self._places.new_zeros(len(self._places), len(distinct)).index_copy(1, groups, self._places)
        sums = self._entries.new_zeros(len(distinct), *self._entries.shape[1:])
        return SparseTensor(places, sums.index_add(0, groups, self._entries), self.shape, True)

    def to_dense(self) -> Tensor:
        dense = self._entries.new_zeros(self.shape[: len(self._places)].numel(), *self._entries.shape[1:])
        return dense.index_add(0, self._positions(), self._entries).view(self.shape)

    def to_sparse(self) -> SparseTensor:
        return self

    cpu = to_sparse

    def to(self, *args: Any, **kwargs: Any) -> SparseTensor:
        return self._with(self._entries.to(*args, **kwargs))

    def float(self) -> SparseTensor:
        return self.to(_types.float32)

    def double(self) -> SparseTensor:
        return self.to(_types.float64)

    def detach(self) -> SparseTensor:
        return self._with(self._entries.detach())

    def clone(self) -> SparseTensor:
        return SparseTensor(self._places.clone(), self._entries.clone(), self.shape, self._coalesced)

    def _require_matrix(self, name: str) -> None:
        if self.ndim != 2 or len(self._places) != 2:
            raise Error(f"{name}: expected a sparse matrix, found shape {list(self.shape)}")

    @functools.cached_property
    def T(self) -> SparseTensor:
        self._require_matrix("t")
        return SparseTensor(self._places.flip(0), self._entries, self.shape[::-1])

    def t(self) -> SparseTensor:
        return self.T

    def transpose(self, dim0: int, dim1: int) -> SparseTensor:
        return self if range(self.ndim)[dim0] == range(self.ndim)[dim1] else self.T

    @functools.cached_property
    def _by_rows(self) -> tuple[Tensor, Tensor, Tensor]:
        """The order of the entries by row, their columns in that order, and how many each row has."""
        rows, columns = self._places
        order = rows.argsort(stable=True)
        return order, columns[order], rows.bincount(minlength=self.shape[0])

    def __matmul__(self, other: Tensor | SparseTensor) -> Any:
        self._require_matrix("mm")
        if isinstance(other, SparseTensor):
            return (self @ other.to_dense()).to_sparse()
        if other.ndim == 1:
            return (self @ other.unsqueeze(1)).squeeze(1)
        if other.ndim != 2 or len(other) != self.shape[1] or other.dtype is not self.dtype:
            operands = f"{self.dtype} {list(self.shape)} by {other.dtype} {list(other.shape)}"
            raise Error(f"mm: cannot multiply a sparse {operands}")
        # Each row of the result is a weighted bag of rows.
        if self.dtype is _types.float32 and other.numel():
            order, columns, lengths = self._by_rows
            weights = self._entries if self._coalesced else self._entries[order]
            return embedding_bag(columns, other, mode="sum", per_sample_weights=weights, lengths=lengths)
        rows, columns = self._places
        products = other[columns] * self._entries.unsqueeze(1)
        return other.new_zeros(len(self), other.size(1)).index_add(0, rows, products)

    mm = matmul = __matmul__

    def __rmatmul__(self, other: Tensor) -> Tensor:
        product: Tensor = self.T @ other.reshape(-1, other.size(-1)).T
        return product.T.contiguous().view(*other.shape[:-1], self.shape[1])

    def __add__(self, other: Tensor | SparseTensor) -> Any:
        if not isinstance(other, Tensor | SparseTensor) or other.shape != self.shape:
            raise Error(f"add: a sparse tensor of shape {list(self.shape)} needs a tensor of that shape")
        if isinstance(other, Tensor):
            return other + self.to_dense()
        places, entries = (
            _ebb.cat([self._places, other._places], 1),
            _ebb.cat([self._entries, other._entries]),
        )
        return SparseTensor(places, entries, self.shape)

    __radd__ = __add__

    def __neg__(self) -> SparseTensor:
        return self._with(-self._entries)

    def __sub__(self, other: Tensor | SparseTensor) -> Any:
        return self + -other

    def __rsub__(self, other: Tensor) -> Any:
        return -self + other

    def __mul__(self, other: Any) -> SparseTensor:
        if isinstance(other, Tensor) and other.ndim:
            other = other.expand(self.shape)[tuple(self._places)]
        return self._with(self._entries * other)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> SparseTensor:
        return self.__mul__(1 / other)

    def sum(self, dim: int | Sequence[int] | None = None) -> Any:
        """A sparse tensor, unless no sparse axis is left."""
        axes = range(self.ndim)
        summed = set(axes) if dim is None else {axes[d] for d in ([dim] if isinstance(dim, int) else dim)}
        count = len(self._places)
        dense = [axis - count + 1 for axis in summed if axis >= count]
        entries = self._entries.sum(dense) if dense else self._entries
        if not (kept := [axis for axis in range(count) if axis not in summed]):
            return entries.sum(0)
        shape = [size for axis, size in enumerate(self.shape) if axis not in summed]
        return SparseTensor(self._places[kept], entries, shape).coalesce()

    def __repr__(self) -> str:
        return f"SparseTensor(indices={self._places}, values={self._entries}, size={tuple(self.shape)})"


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: _types.dtype | None = None,
    device: Device = None,
    check_invariants: bool | None = None,
) -> SparseTensor:
    """`indices` has a row for each sparse axis, and a column for each value. They are always checked."""
    places, entries = as_tensor(indices, _types.int64, device), as_tensor(values, dtype)
    if places.is_cuda or entries.is_cuda:
        raise Error("sparse_coo_tensor: a sparse tensor must be on the CPU")
    if places.ndim != 2 or entries.ndim == 0 or places.size(1) != len(entries):
        raise Error(
            f"sparse_coo_tensor: indices {list(places.shape)} do not fit values {list(entries.shape)}"
        )
    needed = (places.amax(1) + 1).tolist() if places.numel() else [0] * len(places)
    shape = (*needed, *entries.shape[1:]) if size is None else tuple(size)
    fits = len(shape) >= len(needed) and all(n <= extent for n, extent in zip(needed, shape, strict=False))
    if (
        not fits
        or shape[len(needed) :] != entries.shape[1:]
        or (places < 0).any()
        or math.prod(shape) >= 2**63
    ):
        raise Error(f"sparse_coo_tensor: the indices or the values do not fit the size {list(shape)}")
    return SparseTensor(places, entries, shape)


def FloatTensor(indices: Tensor, values: Tensor, size: Sequence[int] | None = None) -> SparseTensor:
    return sparse_coo_tensor(indices, values, size, dtype=_types.float32)


def _to_sparse(self: Tensor) -> Any:
    places = self.detach().nonzero().T.contiguous()
    return SparseTensor(places, self[tuple(places)], self.shape, True)


attach("to_sparse", _to_sparse)


def mm(mat1: SparseTensor | Tensor, mat2: SparseTensor | Tensor) -> Any:
    return mat1 @ mat2


def addmm(mat: Tensor, mat1: SparseTensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    return beta * mat + alpha * (mat1 @ mat2)


def sum(input: SparseTensor, dim: int | Sequence[int] | None = None) -> Any:
    return input.sum(dim)
