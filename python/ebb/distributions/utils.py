"""What the distributions share, and what programs use to write their own."""

from __future__ import annotations

from functools import cached_property as lazy_property

import ebb
from ebb import Tensor
from ebb.nn import functional

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Numbers take the dtype and the device of the first tensor."""
    known = ((x.dtype, x.device) for x in values if isinstance(x, Tensor))
    dtype, device = next(known, (ebb.get_default_dtype(), None))
    tensors = tuple(
        x if isinstance(x, Tensor) else ebb.full((), x, dtype=dtype, device=device) for x in values
    )
    return tensors if len({x.shape for x in tensors}) == 1 else ebb.broadcast_tensors(*tensors)


def clamp_probs(probs: Tensor) -> Tensor:
    """Away from 0 and 1, so that their logarithms are finite."""
    eps = ebb.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    clamped = clamp_probs(probs)
    return clamped.log() - (-clamped).log1p() if is_binary else clamped.log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else functional.softmax(logits, -1)


def _sum_rightmost(value: Tensor, count: int) -> Tensor:
    return value.sum(range(-count, 0)) if count else value


def _standard_normal(shape: tuple[int, ...], dtype: ebb.dtype, device: ebb.device | None = None) -> Tensor:
    return ebb.randn(shape, dtype=dtype, device=device)
