"""Pooled lookups, segments and 8-bit tables."""

from __future__ import annotations

from ebb import _ebb, _types
from ebb._ebb import Tensor, dequantize_rows, quantize_rows, segment_mean, segment_sum
from ebb._types import Error

__all__ = ["dequantize_rows", "quantize_rows", "segment_mean", "segment_sum"]


def cap_rows(table: Tensor, ids: Tensor, max_norm: float, norm_type: float) -> None:
    """Scales down, in place and unseen by autograd, those of the rows whose norm is over `max_norm`."""
    if not table.is_floating_point():
        raise Error(f"max_norm needs a floating table, but it is {table.dtype}")
    rows, used = table.detach(), ids.unique()
    rows[used] = rows[used].renorm(norm_type, 0, max_norm)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    *,
    lengths: Tensor | None = None,
    dtype: _types.dtype | None = None,
    name: str = "",
) -> Tensor:
    """Pools bags of rows of `weight`. `lengths` may take the place of `offsets`; errors use `name`."""
    if scale_grad_by_freq:
        raise Error("embedding_bag: scale_grad_by_freq is not supported")
    if max_norm is not None:
        cap_rows(weight, input, max_norm, norm_type)
    bags = (offsets, include_last_offset, lengths)
    return _ebb.pool_rows(input, weight, *bags, mode, per_sample_weights, padding_idx, sparse, dtype, name)
