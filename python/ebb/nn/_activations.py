"""Activation and dropout layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ebb._ebb import Tensor
from ebb._types import Device
from ebb.nn._layers import DType
from ebb.nn._native import Layer
from ebb.nn.functional import _maybe_in_place


class _InPlace(Layer):
    """A layer that can overwrite its input. That saves nothing in Ebb, but means what it does in PyTorch."""

    inplace = False

    def __init__(self, inplace: bool = False) -> None:
        self._build(locals())

    def _build(self, arguments: Mapping[str, Any], **changed: Any) -> None:
        settings = {**arguments, **changed}
        self.inplace = settings.pop("inplace")
        super()._build(settings)

    def _is_customised(self) -> bool:
        return self.inplace or super()._is_customised()

    def forward(self, input: Tensor) -> Tensor:
        if self.inplace:
            return _maybe_in_place(True, self._native.forward, input)
        return self._native.forward(input)


class ReLU(_InPlace): ...


class ReLU6(_InPlace): ...


class SiLU(_InPlace): ...


class Mish(_InPlace): ...


class SELU(_InPlace): ...


class Hardswish(_InPlace): ...


class Hardsigmoid(_InPlace): ...


class Sigmoid(Layer): ...


class LogSigmoid(Layer): ...


class Tanh(Layer): ...


class LeakyReLU(_InPlace):
    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self._build(locals())


class ELU(_InPlace):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self._build(locals())


class Hardtanh(_InPlace):
    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self._build(locals())


class GELU(Layer):
    def __init__(self, approximate: str = "none") -> None:
        self._build(locals())


class Softplus(Layer):
    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self._build(locals())


class PReLU(Layer):
    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Device = None, dtype: DType = None
    ) -> None:
        self._build(locals())


class GLU(Layer):
    def __init__(self, dim: int = -1) -> None:
        self._build(locals())


class _Softmax(Layer):
    def __init__(self, dim: int) -> None:
        self._build(locals())


class Softmax(_Softmax): ...


class LogSoftmax(_Softmax): ...


class _Dropout(_InPlace):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self._build(locals())


class Dropout(_Dropout): ...


class Dropout2d(_Dropout): ...
