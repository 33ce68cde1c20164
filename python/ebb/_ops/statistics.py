"""Spread, covariance and histograms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ebb import _ebb
from ebb._creation import linspace
from ebb._ebb import Tensor
from ebb._ops.arguments import Dims, facing, floating, for_each_axis, require_floating, require_rank
from ebb._types import Error, float32

__all__ = [
    "bincount", "corrcoef", "cov", "histc", "histogram", "histogramdd", "std", "std_mean", "var", "var_mean",
]  # fmt: skip


class _Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Any


def _spread(dim: Dims, unbiased: bool | None, correction: float | None) -> tuple[Dims, float]:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        return dim, 1 if unbiased is None else int(unbiased)
    if unbiased is not None:
        raise TypeError("give either unbiased or correction, not both")
    return dim, correction


def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    options = (*_spread(dim, unbiased, correction), keepdim)
    if input.dtype.is_complex:
        return _ebb.var(input.real, *options) + _ebb.var(input.resolve_conj().imag, *options)
    return _ebb.var(input, *options)


def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    if input.dtype.is_complex:
        return var(input, dim, unbiased, keepdim, correction=correction).sqrt()
    return _ebb.stddev(input, *_spread(dim, unbiased, correction), keepdim)


def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    dim, correction = _spread(dim, unbiased, correction)
    return var(input, dim, keepdim=keepdim, correction=correction), input.mean(dim, keepdim)


def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    dim, correction = _spread(dim, unbiased, correction)
    return std(input, dim, keepdim=keepdim, correction=correction), input.mean(dim, keepdim)


def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """Each row is a variable, and each column an observation."""
    require_rank("cov", input, 0, 2)
    x = floating(input if input.ndim == 2 else input.reshape(1, -1))
    weights = x.real.new_ones(x.shape[1])
    for name, given in (("fweights", fweights), ("aweights", aweights)):
        if given is not None:
            if given.ndim > 1 or given.numel() != len(weights) or (given < 0).any():
                raise Error(f"cov: {name} must have one number for each observation, and none negative")
            weights = weights * given
    total = weights.sum()
    centred = x - (x * weights).sum(1, True) / total
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    return (centred @ (centred * weights).mH / (total - lost).clamp(0)).squeeze()


def corrcoef(input: Tensor) -> Tensor:
    require_floating("corrcoef", covariances := cov(input))
    if covariances.ndim == 0:
        return covariances / covariances
    deviations = covariances.diagonal().sqrt()
    return (covariances / deviations[:, None] / deviations).clamp(-1, 1)


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if input.ndim != 1 or input.is_floating_point() or (input < 0).any():
        raise Error(
            f"bincount: expected a vector of integers, none negative; got {input.dtype} {input.shape}"
        )
    if weights is None or len(input) == 0:
        amounts = _ebb.full(input.shape, 1)
    else:
        amounts = weights if weights.dtype is float32 else weights.double()
    length = max(minlength, int(input.max()) + 1 if len(input) else 0)
    return amounts.new_zeros(length).index_add(0, input.long(), amounts)


def _limits(name: str, x: Tensor, given: Sequence[float] | None, margin: float) -> tuple[float, float]:
    """Those of the elements, unless given. Equal limits are moved apart by the margin."""
    low, high = given or ((float(x.min()), float(x.max())) if x.numel() else (0, margin and 1))
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise Error(f"{name}: the range [{low}, {high}] is not finite, or is reversed")
    return (low - margin, high + margin) if low == high else (low, high)


def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Equal limits stand for those of the elements."""
    require_floating("histc", input)
    if bins < 1:
        raise Error(f"histc: bins is {bins}; expected one or more")
    x = input.detach().flatten()
    low, high = _limits("histc", x, None if min == max else (min, max), 1)
    x = x[(x >= low) & (x <= high)]
    places = ((x - low) * bins / (high - low)).long().clamp(None, bins - 1)
    return bincount(places, minlength=bins).to(input.dtype)


def histogramdd(
    input: Tensor,
    bins: Any,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, Any]:
    """Each row is a point. `bins` gives each coordinate a number of bins, or a vector of edges."""
    require_floating("histogram", input)
    require_rank("histogramdd", input, 2)
    columns = input.detach().flatten(0, -2).unbind(1)
    edges, cells, is_inside = [], _ebb.full(columns[0].shape, 0), _ebb.full(columns[0].shape, True)
    for i, (column, each) in enumerate(
        zip(columns, for_each_axis("histogram", bins, len(columns)), strict=True)
    ):
        if not isinstance(each, Tensor):
            limits = _limits("histogram", column, range and range[2 * i : 2 * i + 2], 0.5)
            each = linspace(*limits, each + 1, dtype=input.dtype)
        if each.ndim != 1 or len(each) < 2:
            raise Error("histogram: expected at least one bin")
        edges.append(each)
        count = len(each) - 1
        cells = cells * count + (_ebb.bucketize(column, each, right=True) - 1).clamp(None, count - 1)
        is_inside = is_inside & (column >= each[0]) & (column <= each[-1])
    shape = [len(each) - 1 for each in edges]
    amounts = None if weight is None else weight.detach().flatten()[is_inside]
    counts = bincount(cells[is_inside], amounts, math.prod(shape)).to(input.dtype).view(shape)
    if density:
        counts = counts / counts.sum()
        for axis, each in enumerate(edges):
            counts = counts / facing(each.diff(), axis, len(edges))
    return _Histogram(counts, tuple(edges))


def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, Tensor]:
    counts, (edges,) = histogramdd(input.reshape(input.numel(), 1), [bins], range, weight, density)
    return _Histogram(counts, edges.detach().clone())
