"""Lookups, normalisation, and other layers with weights."""

from __future__ import annotations

from ebb import _ebb
from ebb._creation import Sizes
from ebb._ebb import Tensor
from ebb._ops.arguments import Dims, is_empty, require_rank
from ebb._ops.embedding import cap_rows
from ebb._types import Error, finfo, float32, float64
from ebb.amp import _float32_operand, _full_precision


@_full_precision
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim != 3 or input1.shape[:-1] != input2.shape[:-1] or input2.shape[-1:] != weight.shape[2:]:
        raise Error(
            f"bilinear: inputs of {list(input1.shape)} and {list(input2.shape)} do not suit a weight of "
            f"{list(weight.shape)}"
        )
    halfway = _ebb.linear(input1, weight.mT.flatten(0, 1)).unflatten(-1, weight.mT.shape[:2])
    y = (halfway * input2[..., None, :]).sum(-1, dtype=halfway.dtype)
    return y if bias is None else y + bias


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if max_norm is not None:
        cap_rows(weight, input, max_norm, norm_type)
    rows = _ebb.embedding(input, weight, padding_idx, sparse=sparse)
    if not (scale_grad_by_freq and rows.requires_grad):
        return rows
    counts = input.flatten().bincount()[input.long()]
    return rows.detach() + (rows - rows.detach()) / counts[..., None]


def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    return input / input.norm(p, dim, True).clamp(eps)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return (x1 - x2 + eps).norm(p, -1, keepdim)


def rms_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    precision = finfo(float64 if input.dtype is float64 else float32).eps
    return _ebb.rms_norm(input, normalized_shape, weight, precision if eps is None else eps)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    require_rank("instance_norm", input, 2)
    x = input.contiguous()
    if not use_input_stats:
        return _ebb.batch_norm(x, running_mean, running_var, weight, bias, False, momentum, eps)
    if _ebb.has_data(x) and x.shape[2:].numel() == 1:
        raise Error(f"instance_norm: each channel of {list(x.shape)} needs more than one element")
    if running_mean is not None and running_var is not None:
        values = x.detach().flatten(2)
        for running, now in ((running_mean, values.mean(2)), (running_var, values.var(2))):
            running.copy_(running.lerp(now.mean(0).to(running.dtype), momentum))
    return _ebb.group_norm(x, x.shape[1], weight, bias, eps)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    require_rank("local_response_norm", input, 3)
    if is_empty(input.shape):
        return input
    input = _float32_operand(input) if input.ndim > 3 else input  # PyTorch pools over three axes there.
    squares = _ebb.pad(input.square(), (*[0, 0] * (input.ndim - 2), size // 2, (size - 1) // 2))
    total = squares.unfold(1, size, 1).sum(-1)
    means = total / size if input.is_floating_point() else total.div(size, rounding_mode="trunc")
    return input / (means * alpha + k) ** beta
