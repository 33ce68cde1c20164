"""Initial values for parameters. Each function overwrites its tensor, unseen by autograd, and returns it."""

import math
from collections.abc import Callable
from typing import Any

from ebb import _ebb
from ebb._ebb import Tensor, calculate_gain
from ebb._ops.arguments import require_one_of, require_rank
from ebb._random import Generator, drawing_from, rand
from ebb._types import Error
from ebb.nn.parameter import UninitializedParameter

__all__ = [
    "calculate_gain", "constant", "constant_", "dirac_", "eye", "eye_", "kaiming_normal", "kaiming_normal_",
    "kaiming_uniform", "kaiming_uniform_", "normal", "normal_", "ones_", "orthogonal", "orthogonal_",
    "sparse_", "trunc_normal_", "uniform", "uniform_", "xavier_normal", "xavier_normal_", "xavier_uniform",
    "xavier_uniform_", "zeros_",
]  # fmt: skip


def _fill(
    initialiser: Callable[..., object], tensor: Tensor, generator: Generator | None, *options: Any
) -> Tensor:
    if isinstance(tensor, UninitializedParameter):
        raise Error("a lazy layer has no weights to initialise before its first call")
    with drawing_from(generator):
        initialiser(tensor, *options)
    return tensor


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """Private in PyTorch too, but layers that users write call it."""
    require_rank("the fan of a weight", tensor, 2)
    window = tensor.shape[2:].numel()
    return tensor.shape[1] * window, tensor.shape[0] * window


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    require_one_of("the fan of a weight", "mode", mode.lower(), ("fan_in", "fan_out"))
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def constant_(tensor: Tensor, val: float) -> Tensor:
    return _fill(_ebb.init_constant, tensor, None, val)


def eye_(tensor: Tensor) -> Tensor:
    return _fill(_ebb.init_eye, tensor, None)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    return _fill(_ebb.init_uniform, tensor, generator, a, b)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    return _fill(_ebb.init_normal, tensor, generator, mean, std)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    return _fill(_ebb.init_trunc_normal, tensor, generator, mean, std, a, b)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return _fill(_ebb.init_xavier_uniform, tensor, generator, gain)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return _fill(_ebb.init_xavier_normal, tensor, generator, gain)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return _fill(_ebb.init_kaiming_uniform, tensor, generator, a, mode, nonlinearity)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return _fill(_ebb.init_kaiming_normal, tensor, generator, a, mode, nonlinearity)


def orthogonal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return _fill(_ebb.init_orthogonal, tensor, generator, gain)


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Makes a convolution pass on as many channels as it can."""
    require_rank("dirac_", tensor, 3, 5)
    if len(tensor) % groups:
        raise Error(f"dirac_: {len(tensor)} filters do not make {groups} groups")
    centres = zeros_(tensor).detach()[(..., *(size // 2 for size in tensor.shape[2:]))]
    centres.unflatten(0, (groups, -1)).diagonal(0, 1, 2).fill_(1)
    return tensor


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Normal values, with that share of each column set to zero."""
    require_rank("sparse_", tensor, 2, 2)
    rows = rand(tensor.shape, generator=generator, device=tensor.device).argsort(0)[
        : math.ceil(sparsity * len(tensor))
    ]
    normal_(tensor, 0, std, generator).detach().scatter_(0, rows, 0)
    return tensor


# The spellings from before the underscore.
constant, eye, normal, orthogonal, uniform = constant_, eye_, normal_, orthogonal_, uniform_
kaiming_normal, kaiming_uniform = kaiming_normal_, kaiming_uniform_
xavier_normal, xavier_uniform = xavier_normal_, xavier_uniform_
