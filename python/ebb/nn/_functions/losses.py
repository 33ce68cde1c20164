"""Losses. `size_average` and `reduce` are the older way to give a reduction."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable

from ebb import _ebb
from ebb._creation import Sizes, as_tensor
from ebb._ebb import Tensor
from ebb._ops.arguments import require_one_of, require_rank
from ebb._ops.shapes import broadcast_tensors
from ebb._types import Error
from ebb.amp import _in_float32
from ebb.nn._functions.layers import pairwise_distance

Flag = bool | None


def reduction_from(size_average: Flag, reduce: Flag, reduction: str) -> str:
    if size_average is None and reduce is None:
        return reduction
    return "none" if reduce in (False,) else "sum" if size_average in (False,) else "mean"


def _reduced(losses: Tensor, reduction: str, size_average: Flag = None, reduce: Flag = None) -> Tensor:
    reduction = reduction_from(size_average, reduce, reduction)
    require_one_of("loss", "reduction", reduction, ("mean", "sum", "none"))
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


# Classes


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    ignore_index: int = -100,
    reduce: Flag = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    reduction = reduction_from(size_average, reduce, reduction)
    return _ebb.cross_entropy(
        input, target, weight, ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing
    )


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: None = None,
) -> Tensor:
    if options is not None:
        raise Error("linear_cross_entropy: options is not supported")
    flat = _ebb.linear(
        input, linear_weight.flatten(0, -2), None if linear_bias is None else linear_bias.flatten()
    )
    ignored = -100 if ignore_index is None else ignore_index
    logits = flat.unflatten(-1, linear_weight.shape[:-1])
    return cross_entropy(logits, target, weight, None, ignored, None, reduction, label_smoothing)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    ignore_index: int = -100,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = reduction_from(size_average, reduce, reduction)
    return _ebb.nll_loss(input, target, weight, ignore_index=ignore_index, reduction=reduction)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = reduction_from(size_average, reduce, reduction)
    return _ebb.binary_cross_entropy(input, target, weight, reduction=reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    reduction = reduction_from(size_average, reduce, reduction)
    return _ebb.binary_cross_entropy_with_logits(
        input, target, weight, reduction=reduction, pos_weight=pos_weight
    )


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    reduction = reduction_from(size_average, reduce, reduction)
    if reduction == "batchmean" and _differ_in_shape(input, target):
        return kl_div(input, target, reduction="sum", log_target=log_target) / (
            len(input) if input.ndim else 1
        )
    x, y = broadcast_tensors(input, target) if _differ_in_shape(input, target) else (input, target)
    return _ebb.kl_div(x, y, reduction=reduction, log_target=log_target)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sizes,
    target_lengths: Tensor | Sizes,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    lengths = (
        as_tensor(input_lengths, device=log_probs.device),
        as_tensor(target_lengths, device=log_probs.device),
    )
    return _ebb.ctc_loss(log_probs, targets, *lengths, blank, reduction, zero_infinity)


# Regression


def _differ_in_shape(input: Tensor, target: Tensor) -> bool:
    """The sizes of a trace may be symbols, which the operator compares when they are known."""
    sizes = (*input.shape, *target.shape)
    return all(type(size) is int for size in sizes) and input.shape != target.shape


def _paired(name: str, input: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    if not _differ_in_shape(input, target):
        return input, target
    pair = broadcast_tensors(input, target)
    warnings.warn(
        f"{name}: the target {list(target.shape)} is broadcast against the input {list(input.shape)}, "
        "which is seldom meant",
        stacklevel=3,
    )
    return pair


def _weighted(losses: Tensor, weight: Tensor, reduction: str, by_weight: bool = True) -> Tensor:
    if weight.shape != losses.shape:
        raise Error(f"the loss's weight has shape {list(weight.shape)}; expected {list(losses.shape)}")
    if reduction == "mean" and by_weight:
        return (losses * weight).sum() / weight.sum()
    return _reduced(losses * weight, reduction)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    reduction = reduction_from(size_average, reduce, reduction)
    if weight is not None:
        return _weighted(mse_loss(input, target, reduction="none"), weight, reduction)
    return _ebb.mse_loss(*_paired("mse_loss", input, target), reduction=reduction)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    reduction = reduction_from(size_average, reduce, reduction)
    if weight is not None:
        return _weighted(l1_loss(input, target, reduction="none"), weight, reduction)
    if input.dtype.is_complex or target.dtype.is_complex:
        return _reduced((input - target).abs(), reduction)
    return _ebb.l1_loss(*_paired("l1_loss", input, target), reduction=reduction)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    reduction = reduction_from(size_average, reduce, reduction)
    return _ebb.smooth_l1_loss(*_paired("smooth_l1_loss", input, target), reduction=reduction, beta=beta)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    if weight is not None:
        return _weighted(huber_loss(input, target, "none", delta), weight, reduction, by_weight=False)
    x, y = _paired("huber_loss", input, target)
    return _ebb.huber_loss(x, y, reduction, delta)


@_in_float32
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: Flag = None,
    eps: float = 1e-8,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        count = target.where(target > 1, 1)
        losses = losses + (count * count.log() - count + (2 * math.pi * count).log() / 2).where(target > 1, 0)
    return _reduced(losses, reduction, size_average, reduce)


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    variance = var if isinstance(var, Tensor) else input.new_full(input.shape, var)
    if variance.shape == input.shape[:-1] != input.shape:
        variance = variance[..., None]
    if variance.ndim != input.ndim or (_ebb.has_data(variance) and (variance < 0).any()):
        raise Error(f"gaussian_nll_loss: var must suit the shape {list(input.shape)}, and not be negative")
    variance = variance.detach().clamp(eps) + (variance - variance.detach())  # The floor stops no gradient.
    losses = (variance.log() + (input - target).square() / variance) / 2
    return _reduced(losses + math.log(2 * math.pi) / 2 if full else losses, reduction)


# Margins


@_in_float32
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    if not input1.ndim == input2.ndim == target.ndim:
        raise Error("margin_ranking_loss: the inputs and the target must have as many dimensions")
    return _reduced((-target * (input1 - input2) + float(margin)).clamp(0), reduction, size_average, reduce)


@_in_float32
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    losses = (margin - input).clamp(0).where(target != 1, 0) + input.where(target != -1, 0)
    return _reduced(losses, reduction, size_average, reduce)


@_in_float32
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    require_rank("cosine_embedding_loss", target, 0, 1)
    for x in (input1, input2):
        require_rank("cosine_embedding_loss", x, target.ndim + 1, target.ndim + 1)
    a, b = ((x * x).sum(-1) + 1e-12 for x in (input1, input2))
    cosines = (input1 * input2).sum(-1) / (a * b).sqrt()
    losses = (1 - cosines).where(target == 1, 0) + (cosines - margin).clamp(0).where(target == -1, 0)
    return _reduced(losses, reduction, size_average, reduce)


@_in_float32
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    return _reduced(-_ebb.log_sigmoid(input * target), reduction, size_average, reduce)


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    losses = (target - 1) * _ebb.log_sigmoid(-input) - target * _ebb.log_sigmoid(input)
    return _reduced((losses if weight is None else losses * weight).mean(-1), reduction, size_average, reduce)


def _scores_and_labels(name: str, input: Tensor, target: Tensor, lowest: int) -> tuple[Tensor, Tensor]:
    """Both as matrices, with a row for each sample."""
    require_rank(name, input, 0, 2)
    scores = input if input.ndim == 2 else input.reshape(1, -1)
    if _ebb.has_data(target) and ((target < lowest) | (target >= scores.shape[1])).any():
        raise Error(f"{name}: the target must be from {lowest} to {scores.shape[1] - 1}")
    return scores, target.reshape(scores.shape if lowest else (scores.shape[0], 1))


@_in_float32
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    require_one_of("multi_margin_loss", "p", p, (1, 2))
    scores, labels = _scores_and_labels("multi_margin_loss", input, target, 0)
    losses = ((margin - scores.gather(1, labels) + scores).relu() ** p).scatter(1, labels, 0).mean(1)
    losses = losses if weight is None else losses * weight.flatten()[labels[:, 0]]
    return _reduced(losses.view(target.shape), reduction, size_average, reduce)


@_in_float32
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    """Each row of the target lists classes, up to its first -1."""
    scores, labels = _scores_and_labels("multilabel_margin_loss", input, target, -1)
    is_listed, labels = (labels < 0).cumsum(1) == 0, labels.clamp(0)
    is_other = _ebb.full_like(labels, 0).scatter_add(1, labels, is_listed.long()) == 0
    hinges = (1 - scores.gather(1, labels)[:, :, None] + scores[:, None, :]).relu()
    losses = hinges.where(is_listed[:, :, None] & is_other[:, None, :], 0).sum(1).mean(1)
    return _reduced(losses.view(input.shape[:-1]), reduction, size_average, reduce)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    if margin <= 0 or not anchor.ndim == positive.ndim == negative.ndim:
        raise Error("triplet_margin_loss: expected a positive margin, and inputs of as many dimensions")
    distance = distance_function or pairwise_distance
    near, far = distance(anchor, positive), distance(anchor, negative)
    far = _ebb.minimum(far, distance(positive, negative)) if swap else far
    return _reduced((margin + near - far).clamp(0), reduction)


@_in_float32
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=reduction_from(size_average, reduce, reduction),
    )
