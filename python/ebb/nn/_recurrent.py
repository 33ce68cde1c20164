"""Recurrent layers and cells."""

from __future__ import annotations

from typing import Any

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._types import Device, Error, dtype, float32, float64
from ebb.nn import init
from ebb.nn._layers import DType
from ebb.nn._native import Layer
from ebb.nn.parameter import Parameter
from ebb.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

State = tuple[Tensor, Tensor]


def _pair(layer: Layer, hx: State | None) -> tuple[Tensor | None, Tensor | None]:
    if isinstance(hx, Tensor):
        raise Error(f"{type(layer).__name__}: the state must be a pair (h, c), not one tensor")
    h, c = (None, None) if hx is None else hx
    return h, c


def _as_weights(weight: Tensor, *operands: Tensor | None) -> list[Any]:
    """Under autocast operands may come in a half type. The recurrence stays in that of its weights."""
    return [None if x is None else x.to(weight.dtype) for x in operands]


def _autocast_dtype(layer: Layer, input: Tensor, state: Tensor | None) -> dtype:
    """That of PyTorch's results. Its products give the half type, and gates mix that with the last state."""
    half, last = _ebb.autocast_dtype(), (input if state is None else state).dtype
    if half is None or last is float64:
        return last
    return half if layer._kind.startswith("RNN") else _ebb.promote_types(half, last)


def _lstm_state(gates: Tensor, c: Tensor) -> State:
    take, keep, candidate, show = gates.chunk(4, 1)
    c = keep.sigmoid() * c + take.sigmoid() * candidate.tanh()
    return show.sigmoid() * c.tanh(), c


class _Recurrent(Layer):
    proj_size = 0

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
        arguments = dict(locals())
        if arguments.pop("proj_size") and not isinstance(self, LSTM):
            raise Error(f"{self._kind}: only an LSTM takes a proj_size")
        self._build(arguments)
        if proj_size and isinstance(self, LSTM):
            self._add_projections(proj_size)

    @property
    def mode(self) -> str:
        return f"RNN_{self.nonlinearity.upper()}" if self._kind == "RNN" else self._kind

    def _suffixes(self) -> list[str]:
        directions = ["", "_reverse"][: 1 + self.bidirectional]
        return [f"_l{layer}{direction}" for layer in range(self.num_layers) for direction in directions]

    @property
    def _all_weights(self) -> list[list[str]]:
        roles = ["weight_ih", "weight_hh"] + ["bias_ih", "bias_hh"] * self.bias
        return [
            [role + end for role in roles + ["weight_hr"] * bool(self.proj_size)] for end in self._suffixes()
        ]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def _run(
        self, input: Tensor | PackedSequence, h: Tensor | None, c: Tensor | None
    ) -> tuple[Any, Tensor, Tensor]:
        if (half := _ebb.autocast_dtype()) is None:
            return self._run_natively(input, h, c)
        if isinstance(input, PackedSequence):
            result = _autocast_dtype(self, input.data, h if c is None else c)
        elif self._kind == "LSTM" and input.dtype is float32:  # PyTorch converts all of this case's operands.
            result = half
        else:
            result = _autocast_dtype(self, input, h if c is None else c)
        weight = self.weight_ih_l0
        output, h, c = self._run_natively(input.to(weight.dtype), *_as_weights(weight, h, c))
        return output.to(result), h.to(result), c if c is None else c.to(result)

    def _run_natively(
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
        output, h, c = (self._run_projected if self.proj_size else self._run)(input, *_pair(self, hx))
        return output, (h, c)

    def _add_projections(self, size: int) -> None:
        hidden, directions = self.hidden_size, 1 + self.bidirectional
        if not 0 < size < hidden:
            raise Error(f"LSTM: proj_size must be between 0 and hidden_size {hidden}, found {size}")
        like = self.weight_ih_l0
        self._parameters.clear()
        self.proj_size = size
        for i, names in enumerate(self._all_weights):
            inputs = self.input_size if i < directions else directions * size
            shapes = [
                (4 * hidden, inputs),
                (4 * hidden, size),
                *[(4 * hidden,)] * 2 * self.bias,
                (size, hidden),
            ]
            for name, shape in zip(names, shapes, strict=True):
                weight = init.uniform_(like.new_empty(shape), -(hidden**-0.5), hidden**-0.5)
                setattr(self, name, Parameter(weight))

    def _scan(
        self, end: str, x: Tensor, h: Tensor, c: Tensor, lengths: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One direction of one layer with a projection, for which there is no kernel."""
        bias = getattr(self, f"bias_ih{end}") + getattr(self, f"bias_hh{end}") if self.bias else None
        steps = list(enumerate(_ebb.linear(x, getattr(self, f"weight_ih{end}"), bias)))
        recurrent, projection = getattr(self, f"weight_hh{end}"), getattr(self, f"weight_hr{end}")
        outputs = {}
        for t, gates in reversed(steps) if end.endswith("_reverse") else steps:
            next_h, next_c = _lstm_state(gates + _ebb.linear(h, recurrent), c)
            next_h = outputs[t] = _ebb.linear(next_h, projection)
            if lengths is not None:
                running = (lengths > t).unsqueeze(1)
                next_h, next_c = next_h.where(running, h.to(next_h.dtype)), next_c.where(running, c)
            h, c = next_h, next_c
        return _ebb.stack([outputs[t] for t, _ in steps]), h, c

    def _run_projected(
        self, input: Tensor | PackedSequence, h: Tensor | None, c: Tensor | None
    ) -> tuple[Any, Tensor, Tensor]:
        lengths = None
        if isinstance(input, PackedSequence):
            x, lengths = pad_packed_sequence(input)
        elif input.ndim == 2:
            batch = (None if part is None else part.unsqueeze(1) for part in (h, c))
            axis = 0 if self.batch_first else 1
            y, h, c = self._run_projected(input.unsqueeze(axis), *batch)
            return y.squeeze(axis), h.squeeze(1), c.squeeze(1)
        else:
            x = input.transpose(0, 1) if self.batch_first else input
        ends, directions = self._suffixes(), 1 + self.bidirectional
        shapes = [(len(ends), x.size(1), size) for size in (self.proj_size, self.hidden_size)]
        if h is None or c is None:
            h, c = map(x.new_zeros, shapes)
        if [h.shape, c.shape] != shapes:
            raise Error(f"LSTM: expected states of shapes {shapes}, found {[tuple(h.shape), tuple(c.shape)]}")
        results = []
        for first in range(0, len(ends), directions):
            x = _ebb.dropout(x, self.dropout, self.training) if first else x
            results += [self._scan(ends[i], x, h[i], c[i], lengths) for i in range(first, first + directions)]
            x = _ebb.cat([y for y, _, _ in results[first:]], 2)
        h, c = (_ebb.stack([result[i] for result in results]) for i in (1, 2))
        if isinstance(input, PackedSequence) and lengths is not None:
            order = slice(None) if input.sorted_indices is None else input.sorted_indices
            return input._replace(data=pack_padded_sequence(x[:, order], lengths[order]).data), h, c
        return x.transpose(0, 1) if self.batch_first else x, h, c


class _Cell(Layer):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        self._build(locals())

    def _step(self, input: Tensor, *state: Any) -> State:
        if _ebb.autocast_dtype() is None:
            return self._native.step(input, *state)
        result = _autocast_dtype(self, input, state[-1])
        h, c = self._native.step(*_as_weights(self.weight_ih, input, *state))
        return h.to(result), c if c is None else c.to(result)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        return self._step(input, hx)[0]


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
        h, c = _pair(self, hx)
        # The kernel's gates are vector code only in float32, and its backward computes them all again.
        if input.dtype is not float64 or h is None or c is None or not _ebb.has_data(input):
            return self._step(input, h, c)
        if input.ndim != 2 or not h.shape == c.shape == (len(input), self.weight_hh.size(1)):
            return self._step(input, h, c)
        gates = _ebb.linear(input, self.weight_ih, self.bias_ih) + _ebb.linear(
            h, self.weight_hh, self.bias_hh
        )
        return _lstm_state(gates, c)
