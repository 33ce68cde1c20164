"""Optimisers whose rules are tensor arithmetic, which takes several passes over each parameter."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ebb._creation import full_like, zeros, zeros_like
from ebb._ebb import Tensor, cat, lookups_of, maximum, promote_types
from ebb._types import Error, finfo, float32, float64
from ebb.autograd import no_grad
from ebb.optim._fused import _BuiltIn
from ebb.optim.optimizer import ParamsT

_Group = Mapping[str, Any]
_State = dict[str, Tensor]


class _Composed(_BuiltIn):
    """A subclass gives `_update`, which steps one parameter."""

    _numbers: ClassVar[tuple[str, ...]] = ("step",)

    @classmethod
    def _rule(cls, group: _Group, parameters: Sequence[Tensor], states: Mapping[Tensor, _State]) -> None:
        for option in ("lr", "alpha", "rho", "eps", "weight_decay", "momentum", "momentum_decay"):
            if isinstance(value := group.get(option, 0), int | float) and not value >= 0:
                raise Error(f"{cls.__name__}: expected {option} to be at least 0, found {value}")
        if not all(0 <= beta < 1 for beta in group.get("betas", ())) or group.get("rho", 0) > 1:
            raise Error(
                f"{cls.__name__}: a rate of decay is out of range: {group.get('betas') or group['rho']}"
            )
        with no_grad():
            for parameter in parameters:
                if (gradient := parameter.grad) is None:
                    continue
                if not parameter.is_floating_point() or (gradient.is_sparse and cls is not SparseAdam):
                    raise Error(f"{cls.__name__}: sparse gradients and 8-bit tables need SGD or Adagrad")
                gradient = gradient.to_dense().to(promote_types(parameter.dtype, float32))
                state = states[parameter]
                if "step" in cls._numbers:
                    state["step"] = state.get("step", zeros((), dtype=float64)) + 1
                cls._update(group, parameter, -gradient if group.get("maximize") else gradient, state)

    @staticmethod
    def _update(group: _Group, parameter: Tensor, gradient: Tensor, state: _State) -> None:
        raise NotImplementedError


def _kept(state: _State, name: str, like: Tensor) -> Tensor:
    """The state of that name, which starts as zeros."""
    if name not in state:
        state[name] = zeros_like(like)
    return state[name]


def _with_decay(group: _Group, parameter: Tensor, gradient: Tensor) -> Tensor:
    """Applies weight decay to the parameter if it is decoupled, or else to the gradient that is returned."""
    if not group["weight_decay"]:
        return gradient
    if not group.get("decoupled_weight_decay"):
        return gradient.add(parameter, alpha=group["weight_decay"])
    parameter.mul_(1 - group["lr"] * group["weight_decay"])
    return gradient


def _moments(group: _Group, gradient: Tensor, state: _State) -> tuple[Tensor, Tensor]:
    """Adam's two running means, brought up to date."""
    beta1, beta2 = group["betas"]
    first = _kept(state, "exp_avg", gradient).lerp_(gradient, 1 - beta1)
    return first, _kept(state, "exp_avg_sq", gradient).lerp_(gradient.square(), 1 - beta2)


class RMSprop(_Composed):
    _arrays = ("square_avg", "grad_avg", "momentum_buffer")
    _optional = ("grad_avg", "momentum_buffer")

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._configure(locals())

    @staticmethod
    def _update(group: _Group, parameter: Tensor, gradient: Tensor, state: _State) -> None:
        gradient, share = _with_decay(group, parameter, gradient), 1 - group["alpha"]
        variance = _kept(state, "square_avg", gradient).lerp_(gradient.square(), share)
        velocity = _kept(state, "momentum_buffer", gradient) if group["momentum"] > 0 else None
        if group["centered"]:
            variance = variance - _kept(state, "grad_avg", gradient).lerp_(gradient, share).square()
        change = gradient / (variance.sqrt() + group["eps"])
        if velocity is not None:
            change = velocity.mul_(group["momentum"]).add_(change)
        parameter.sub_(change, alpha=group["lr"])


class Adadelta(_Composed):
    _arrays = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._configure(locals())

    @staticmethod
    def _update(group: _Group, parameter: Tensor, gradient: Tensor, state: _State) -> None:
        gradient, share, eps = _with_decay(group, parameter, gradient), 1 - group["rho"], group["eps"]
        squares = _kept(state, "square_avg", gradient).lerp_(gradient.square(), share)
        change = gradient * ((_kept(state, "acc_delta", gradient) + eps) / (squares + eps)).sqrt()
        state["acc_delta"].lerp_(change.square(), share)
        parameter.sub_(change, alpha=group["lr"])


class Adamax(_Composed):
    _arrays = ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: ParamsT,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._configure(locals())

    @staticmethod
    def _update(group: _Group, parameter: Tensor, gradient: Tensor, state: _State) -> None:
        gradient, (beta1, beta2) = _with_decay(group, parameter, gradient), group["betas"]
        mean = _kept(state, "exp_avg", gradient).lerp_(gradient, 1 - beta1)
        largest = _kept(state, "exp_inf", gradient)
        largest.copy_(maximum(largest * beta2, gradient.abs() + group["eps"]))
        parameter.sub_(mean / largest, alpha=group["lr"] / (1 - beta1 ** float(state["step"])))


class NAdam(_Composed):
    _arrays = ("exp_avg", "exp_avg_sq")
    _numbers = ("step", "mu_product")

    def __init__(
        self,
        params: ParamsT,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._configure(locals())

    @staticmethod
    def _update(group: _Group, parameter: Tensor, gradient: Tensor, state: _State) -> None:
        gradient, (beta1, beta2), step = (
            _with_decay(group, parameter, gradient),
            group["betas"],
            float(state["step"]),
        )
        now, coming = (beta1 * (1 - 0.96 ** (t * group["momentum_decay"]) / 2) for t in (step, step + 1))
        state["mu_product"] = state.get("mu_product", zeros(()) + 1) * now
        product = float(state["mu_product"])
        first, second = _moments(group, gradient, state)
        ahead = gradient * ((1 - now) / (1 - product)) + first * (coming / (1 - product * coming))
        parameter.sub_(ahead / ((second / (1 - beta2**step)).sqrt() + group["eps"]), alpha=group["lr"])


class RAdam(_Composed):
    _arrays = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._configure(locals())

    @staticmethod
    def _update(group: _Group, parameter: Tensor, gradient: Tensor, state: _State) -> None:
        (beta1, beta2), step = group["betas"], float(state["step"])
        change, second = _moments(group, _with_decay(group, parameter, gradient), state)
        rate = group["lr"] / (1 - beta1**step)
        # How many gradients the second moment is worth: in the limit, and by now. Few are not trusted.
        most = 2 / (1 - beta2) - 1
        count = most - 2 * step * beta2**step / (1 - beta2**step)
        if count > 5:
            rectifier = (count - 4) * (count - 2) * most / ((most - 4) * (most - 2) * count)
            rate *= math.sqrt(rectifier * (1 - beta2**step))
            change = change / (second.sqrt() + group["eps"])
        parameter.sub_(change, alpha=rate)


class SparseAdam(_Composed):
    """Adam for sparse gradients. Rows that were not looked up are left alone."""

    _arrays = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        self._configure(locals())

    @staticmethod
    def _update(group: _Group, parameter: Tensor, gradient: Tensor, state: _State) -> None:
        (beta1, beta2), step = group["betas"], float(state["step"])
        if (sparse := parameter.grad) is not None and sparse.is_sparse:
            rows = cat([ids[ids != padding] for ids, padding in lookups_of(sparse)]).unique()
        else:
            rows = gradient.reshape(len(gradient), -1).any(1).nonzero().squeeze(1)
        of_rows = {name: _kept(state, name, gradient)[rows] for name in SparseAdam._arrays}
        first, second = _moments(group, gradient[rows], of_rows)
        state["exp_avg"][rows], state["exp_avg_sq"][rows] = first, second
        rate = group["lr"] * math.sqrt(1 - beta2**step) / (1 - beta1**step)
        parameter[rows] -= rate * first / (second.sqrt() + group["eps"])


class ASGD(_Composed):
    """SGD with a falling rate. The state "ax" is the mean of the parameter's values from step `t0` on."""

    _arrays = ("ax",)
    _numbers = ("step", "eta", "mu")

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._configure(locals())

    @staticmethod
    def _update(group: _Group, parameter: Tensor, gradient: Tensor, state: _State) -> None:
        gradient, step, lr = _with_decay(group, parameter, gradient), float(state["step"]), group["lr"]
        rate, share = float(state.get("eta", zeros(()) + lr)), float(state.get("mu", 1))
        parameter.mul_(1 - group["lambd"] * rate).sub_(gradient, alpha=rate)
        state["eta"] = zeros(()) + lr / (1 + group["lambd"] * lr * step) ** group["alpha"]
        state["mu"] = zeros(()) + 1 / max(1, step - group["t0"])
        _kept(state, "ax", gradient).lerp_(parameter.to(gradient.dtype), share)


class Rprop(_Composed):
    _arrays = ("prev", "step_size")

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise Error(f"Rprop: expected etas on either side of 1, found {etas}")
        self._configure(locals())

    @staticmethod
    def _update(group: _Group, parameter: Tensor, gradient: Tensor, state: _State) -> None:
        agreement, (shrink, grow) = gradient * _kept(state, "prev", gradient), group["etas"]
        sizes = state.setdefault("step_size", full_like(gradient, group["lr"]))
        changed = (sizes * grow).where(agreement > 0, (sizes * shrink).where(agreement < 0, sizes))
        sizes.copy_(changed.clamp(*group["step_sizes"]))
        parameter.sub_(state["prev"].copy_(gradient.masked_fill(agreement < 0, 0)).sign() * sizes)


class Adafactor(_Composed):
    """A matrix keeps the mean squares of its rows and of its columns, in place of one for each element."""

    _arrays = _optional = ("row_var", "col_var", "variance")

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        if beta2_decay > 0 or d < 1:
            raise Error(
                f"Adafactor: beta2_decay must be at most 0 and d at least 1, found {beta2_decay}, {d}"
            )
        self._configure(locals())

    def _state_shape(self, name: str, parameter: Tensor) -> tuple[int, ...]:
        shape = tuple(parameter.shape)
        return {"row_var": (*shape[:-1], 1), "col_var": (*shape[:-2], 1, *shape[-1:])}.get(name, shape)

    @staticmethod
    def _update(group: _Group, parameter: Tensor, gradient: Tensor, state: _State) -> None:
        def root_mean_square(x: Tensor) -> float:
            return float(x.contiguous().norm()) / math.sqrt(x.numel() or 1)

        def running(name: str, squares: Tensor) -> Tensor:
            return _kept(state, name, squares).lerp_(squares, step ** group["beta2_decay"])

        step, (floor, least_scale) = float(state["step"]), group["eps"]
        floor = finfo(parameter.dtype).eps if floor is None else floor
        rate = max(least_scale, root_mean_square(parameter)) * min(group["lr"], step**-0.5)
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        squares = gradient.contiguous().square()  # So that no sum depends on how a saved tensor was laid out.
        if gradient.ndim > 1:
            rows, columns = (
                running("row_var", squares.mean(-1, True)),
                running("col_var", squares.mean(-2, True)),
            )
            variance = rows * columns / rows.mean(-2, True).clamp(floor)
        else:
            variance = running("variance", squares)
        change = gradient * variance.clamp(floor * floor).rsqrt()
        parameter.sub_(change, alpha=rate / max(1, root_mean_square(change) / group["d"]))


class Muon(_Composed):
    """Momentum whose step is made nearly orthogonal, by Newton-Schulz iterations. For matrices."""

    _arrays = ("momentum_buffer",)
    _numbers = ()

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        self._configure(locals())

    def _check(self, group: dict[str, Any]) -> None:
        super()._check(group)
        if group["adjust_lr_fn"] not in (None, "original", "match_rms_adamw"):
            raise Error(f"Muon: adjust_lr_fn={group['adjust_lr_fn']!r} is not supported")
        if any(parameter.ndim != 2 for parameter in group["params"]):
            raise Error("Muon: every parameter must be a matrix")

    @staticmethod
    def _update(group: _Group, parameter: Tensor, gradient: Tensor, state: _State) -> None:
        change = _kept(state, "momentum_buffer", gradient).lerp_(gradient, 1 - group["momentum"])
        if group["nesterov"]:
            change = gradient.lerp(change, group["momentum"])
        (rows, columns), (a, b, c) = parameter.shape, group["ns_coefficients"]
        x = change.T if rows > columns else change
        x = x / x.norm().clamp(group["eps"])
        for _ in range(group["ns_steps"]):
            gram = x @ x.T
            x = a * x + (b * gram + c * (gram @ gram)) @ x
        if group["adjust_lr_fn"] == "match_rms_adamw":
            scale = 0.2 * math.sqrt(max(rows, columns))
        else:
            scale = math.sqrt(max(1, rows / columns))
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.sub_(x.T if rows > columns else x, alpha=group["lr"] * scale)
