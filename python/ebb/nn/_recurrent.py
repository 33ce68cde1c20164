"""Recurrent layers and cells."""

from __future__ import annotations

from types import MappingProxyType
from typing import Any

from ebb._ebb import Tensor
from ebb._types import Device, Error
from ebb.nn._layers import DType
from ebb.nn._native import Layer
from ebb.nn.utils.rnn import PackedSequence

State = tuple[Tensor, Tensor]


def _pair(layer: Layer, hx: State | None) -> tuple[Tensor | None, Tensor | None]:
    if isinstance(hx, Tensor):
        raise Error(f"{type(layer).__name__}: the state must be a pair (h, c), not one tensor")
    h, c = (None, None) if hx is None else hx
    return h, c


class _Recurrent(Layer):
    _only_defaults = MappingProxyType({"proj_size": 0})

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        self._build(locals())

    def _run(
        self, input: Tensor | PackedSequence, h: Tensor | None, c: Tensor | None
    ) -> tuple[Any, Tensor, Tensor]:
        if isinstance(input, PackedSequence):
            data, h, c = self._native.run_packed(input, h, c)
            return input._replace(data=data), h, c
        output, h, c = self._native.run(input, h, c)
        return output, h, c

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        output, h, _ = self._run(input, hx, None)
        return output, h

    def flatten_parameters(self) -> None:
        """Only a GPU needs this."""


class RNN(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        self._build(locals())


class GRU(_Recurrent): ...


class LSTM(_Recurrent):
    def forward(self, input: Tensor | PackedSequence, hx: State | None = None) -> tuple[Any, State]:
        output, h, c = self._run(input, *_pair(self, hx))
        return output, (h, c)


class _Cell(Layer):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        self._build(locals())

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        return self._native.step(input, hx)[0]


class RNNCell(_Cell):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        self._build(locals())


class GRUCell(_Cell): ...


class LSTMCell(_Cell):
    def forward(self, input: Tensor, hx: State | None = None) -> State:
        return self._native.step(input, *_pair(self, hx))
