"""Optimisers. Groups and state are dicts, as scripts expect; the updates are C++."""

from __future__ import annotations

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._types import Error
from ebb.autograd import enable_grad
from ebb.nn.module import clear_gradients

Params = Iterable[Tensor] | Iterable[dict[str, Any]]


class Optimizer:
    """Groups of parameters with their options, and a dict of state for each parameter."""

    def __init__(self, params: Params, defaults: Mapping[str, Any]) -> None:
        if isinstance(params, Tensor | set):
            raise TypeError(f"Optimizer: expected a sequence of parameters, not a {type(params).__name__}")
        self.defaults = dict(defaults)
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        given: list[Any] = list(params)
        if not given:
            raise Error("Optimizer: there are no parameters")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _check(self, group: dict[str, Any]) -> None:
        """Raises if a group's options are wrong."""

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        given = param_group["params"]
        group = {
            **self.defaults,
            **param_group,
            "params": [given] if isinstance(given, Tensor) else list(given),
        }
        seen = set(map(id, self._parameters()))
        for parameter in group["params"]:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"Optimizer: expected a tensor, not a {type(parameter).__name__}")
            if not parameter.is_leaf or id(parameter) in seen:
                fault = "listed twice" if parameter.is_leaf else "not a leaf"
                raise Error(f"Optimizer: the parameter of shape {list(parameter.shape)} is {fault}")
            seen.add(id(parameter))
        self._check(group)
        self.param_groups.append(group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no step")

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self._parameters(), set_to_none)

    def state_dict(self) -> dict[str, Any]:
        numbers = itertools.count()
        return {
            "state": {i: dict(self.state[p]) for i, p in enumerate(self._parameters()) if self.state.get(p)},
            "param_groups": [
                {**group, "params": [next(numbers) for _ in group["params"]]} for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copies options and state in. If anything is wrong, it lists every fault and changes nothing."""
        saved, states = copy.deepcopy((state_dict["param_groups"], state_dict["state"]))
        found, expected = (
            [len(group["params"]) for group in groups] for groups in (saved, self.param_groups)
        )
        if found != expected:
            raise Error(f"load_state_dict: the saved groups have {found} parameters, expected {expected}")
        by_number = dict(
            zip((n for group in saved for n in group["params"]), self._parameters(), strict=True)
        )
        faults = [f"state {number!r} belongs to no parameter" for number in states if number not in by_number]
        for number, parameter in by_number.items():
            faults += [
                f"state {number}: {fault}" for fault in self._faults(states.get(number, {}), parameter)
            ]
        if faults:
            raise Error("\n  ".join(["load_state_dict: nothing was loaded, because", *faults]))
        pairs = zip(self.param_groups, saved, strict=True)
        groups = [{**self.defaults, **loaded, "params": own["params"]} for own, loaded in pairs]
        for group in groups:
            self._check(group)
        self.param_groups = groups
        self.state = defaultdict(dict, {by_number[number]: state for number, state in states.items()})

    def _faults(self, state: Mapping[str, Any], parameter: Tensor) -> list[str]:
        """What is wrong with a parameter's saved state."""
        return []

    def __repr__(self) -> str:
        groups = [{**group, "params": len(group["params"])} for group in self.param_groups]
        return f"{type(self).__name__}({', '.join(map(str, groups))})"


class _BuiltIn(Optimizer):
    """An optimiser whose rule takes a group's options, its parameters and all the state."""

    _rule: ClassVar[Callable[..., None]]
    _arrays: ClassVar[tuple[str, ...]]  # The names of its state that has a parameter's shape,
    _numbers: ClassVar[tuple[str, ...]] = ()  # and that has none.
    _optional: ClassVar[tuple[str, ...]] = ()

    def _configure(self, arguments: Mapping[str, Any], **more: Any) -> None:
        """Takes a constructor's `locals()`. `foreach` and `fused` choose a kernel, and Ebb has one."""
        skipped = ("self", "params", "foreach", "fused")
        defaults = {name: value for name, value in arguments.items() if name not in skipped}
        super().__init__(arguments["params"], {**defaults, **more})

    def _check(self, group: dict[str, Any]) -> None:
        type(self)._rule(group, [], self.state)

    def _faults(self, state: Mapping[str, Any], parameter: Tensor) -> list[str]:
        shapes = {name: tuple(_ebb.state_shape(name, parameter)) for name in self._arrays}
        shapes |= dict.fromkeys(self._numbers, ())
        faults = [
            f"{name!r} is missing" for name in shapes if state and name not in (*state, *self._optional)
        ]
        for name, value in state.items():
            if name not in shapes:
                faults.append(f"{name!r} is unexpected")
            elif not isinstance(value, Tensor):
                faults.append(f"{name!r} is not a tensor")
            elif value.shape != shapes[name]:
                faults.append(f"{name!r} has shape {list(value.shape)}, expected {list(shapes[name])}")
        return faults

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        for group in self.param_groups:
            type(self)._rule(group, group["params"], self.state)
        return loss


class SGD(_BuiltIn):
    _rule = _ebb.sgd_step
    _arrays = ("momentum_buffer",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        self._configure(locals())


class Adam(_BuiltIn):
    """With `lr_adaption`, each step multiplies a parameter's own rate by 1 + `lr_alpha` times the cosine
    between its gradient and the direction of its last step. The product is kept as the state "lr_scale"."""

    _rule = _ebb.adam_step
    _arrays = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
    _numbers = ("step", "lr_scale")
    _optional = ("max_exp_avg_sq", "lr_scale")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        lr_adaption: bool = False,
        lr_alpha: float = 0.01,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        self._configure(locals())


class AdamW(Adam):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        lr_adaption: bool = False,
        lr_alpha: float = 0.01,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        self._configure(locals(), decoupled_weight_decay=True)


class Adagrad(_BuiltIn):
    """With `rowwise`, a matrix keeps one accumulator for each row, as the state "row_sum"."""

    _rule = _ebb.adagrad_step
    _arrays = _optional = ("sum", "row_sum")
    _numbers = ("step",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        rowwise: bool = False,
        fused: bool | None = None,
    ) -> None:
        self._configure(locals())
