"""Normalisation within each sample, over space or over neighbouring channels."""

from __future__ import annotations

from typing import ClassVar

from ebb._creation import ones, zeros
from ebb._ebb import Tensor
from ebb._ops.arguments import require_rank
from ebb._types import Device, int64
from ebb.nn import functional, init
from ebb.nn._composed import Composed
from ebb.nn._layers import DType
from ebb.nn._module import Module
from ebb.nn.parameter import Parameter


class _InstanceNorm(Module):
    _axes: ClassVar[int]
    _version = 2

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        one, zero = (make(num_features, device=device, dtype=dtype) for make in (ones, zeros))
        self.register_parameter("weight", Parameter(one.clone()) if affine else None)
        self.register_parameter("bias", Parameter(zero.clone()) if affine and bias else None)
        statistics = {
            "running_mean": zero,
            "running_var": one,
            "num_batches_tracked": zeros((), dtype=int64, device=device),
        }
        for name, value in statistics.items():
            self.register_buffer(name, value if track_running_stats else None)

    def reset_parameters(self) -> None:
        for name, x in (*self.named_parameters(), *self.named_buffers()):
            init.constant_(x, name in ("weight", "running_var"))

    def forward(self, input: Tensor) -> Tensor:
        require_rank(type(self).__name__, input, self._axes + 1, self._axes + 2)
        if input.ndim == self._axes + 1:
            return _InstanceNorm.forward(self, input[None])[0]
        tensors = (self.running_mean, self.running_var, self.weight, self.bias)
        use_input_stats = self.training or not self.track_running_stats
        return functional.instance_norm(input, *tensors, use_input_stats, self.momentum or 0.0, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, affine={self.affine}"


class InstanceNorm1d(_InstanceNorm):
    _axes = 1


class InstanceNorm2d(_InstanceNorm):
    _axes = 2


class InstanceNorm3d(_InstanceNorm):
    _axes = 3


class LocalResponseNorm(Composed, function="local_response_norm"):
    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        self._bind(locals())
