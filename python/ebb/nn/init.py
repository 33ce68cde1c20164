"""Initial values for parameters. Each function overwrites its tensor, unseen by autograd, and returns it."""

from ebb import _ebb
from ebb._ebb import Tensor, calculate_gain

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def constant_(tensor: Tensor, val: float) -> Tensor:
    _ebb.init_constant(tensor, val)
    return tensor


def eye_(tensor: Tensor) -> Tensor:
    _ebb.init_eye(tensor)
    return tensor


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    _ebb.init_uniform(tensor, a, b)
    return tensor


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    _ebb.init_normal(tensor, mean, std)
    return tensor


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    _ebb.init_trunc_normal(tensor, mean, std, a, b)
    return tensor


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    _ebb.init_xavier_uniform(tensor, gain)
    return tensor


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    _ebb.init_xavier_normal(tensor, gain)
    return tensor


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    _ebb.init_kaiming_uniform(tensor, a, mode, nonlinearity)
    return tensor


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    _ebb.init_kaiming_normal(tensor, a, mode, nonlinearity)
    return tensor


def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    _ebb.init_orthogonal(tensor, gain)
    return tensor
