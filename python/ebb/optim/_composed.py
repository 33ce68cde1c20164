"""Optimisers whose rules are tensor arithmetic, which takes several passes over each parameter."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ebb._creation import zeros, zeros_like
from ebb._ebb import Tensor, promote_types
from ebb._types import Error, float32, float64
from ebb.autograd import no_grad
from ebb.optim._fused import _BuiltIn
from ebb.optim.optimizer import _Params

_Group = Mapping[str, Any]
_State = dict[str, Tensor]


def _begin_steps(
    name: str, group: _Group, parameters: Sequence[Tensor], states: Mapping[Tensor, _State], arrays: list[str]
) -> Iterator[tuple[Tensor, Tensor, _State]]:
    """Each parameter that has a gradient, that gradient with decay, and a state that holds `arrays`."""
    for option in ("lr", "alpha", "rho", "eps", "weight_decay", "momentum"):
        if not group.get(option, 0) >= 0:
            raise Error(f"{name}: expected {option} to be at least 0, found {group[option]}")
    for parameter in parameters:
        if parameter.grad is None:
            continue
        if parameter.grad.is_sparse or not parameter.is_floating_point():
            raise Error(f"{name}: sparse gradients and 8-bit tables need SGD or Adagrad")
        gradient = parameter.grad.to(promote_types(parameter.dtype, float32))
        if group["maximize"]:
            gradient = -gradient
        if group["weight_decay"]:
            gradient = gradient.add(parameter, alpha=group["weight_decay"])
        state = states[parameter]
        state["step"] = state.get("step", zeros((), dtype=float64)) + 1
        state.update({array: zeros_like(gradient) for array in arrays if array not in state})
        yield parameter, gradient, state


@no_grad()
def _rmsprop(group: _Group, parameters: Sequence[Tensor], states: Mapping[Tensor, _State]) -> None:
    arrays = ["square_avg"] + ["momentum_buffer"] * (group["momentum"] > 0) + ["grad_avg"] * group["centered"]
    for parameter, gradient, state in _begin_steps("RMSprop", group, parameters, states, arrays):
        variance = state["square_avg"].lerp_(gradient.square(), 1 - group["alpha"])
        if group["centered"]:
            variance = variance - state["grad_avg"].lerp_(gradient, 1 - group["alpha"]).square()
        change = gradient / (variance.sqrt() + group["eps"])
        if group["momentum"] > 0:
            change = state["momentum_buffer"].mul_(group["momentum"]).add_(change)
        parameter.sub_(change, alpha=group["lr"])


@no_grad()
def _adadelta(group: _Group, parameters: Sequence[Tensor], states: Mapping[Tensor, _State]) -> None:
    share, eps = 1 - group["rho"], group["eps"]
    if share < 0:
        raise Error(f"Adadelta: expected rho to be at most 1, found {group['rho']}")
    arrays = ["square_avg", "acc_delta"]
    for parameter, gradient, state in _begin_steps("Adadelta", group, parameters, states, arrays):
        squares = state["square_avg"].lerp_(gradient.square(), share)
        change = gradient * ((state["acc_delta"] + eps) / (squares + eps)).sqrt()
        state["acc_delta"].lerp_(change.square(), share)
        parameter.sub_(change, alpha=group["lr"])


class RMSprop(_BuiltIn):
    _rule = _rmsprop
    _arrays = ("square_avg", "grad_avg", "momentum_buffer")
    _numbers = ("step",)
    _optional = ("grad_avg", "momentum_buffer")

    def __init__(
        self,
        params: _Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        self._configure(locals())


class Adadelta(_BuiltIn):
    _rule = _adadelta
    _arrays = ("square_avg", "acc_delta")
    _numbers = ("step",)

    def __init__(
        self,
        params: _Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        self._configure(locals())
