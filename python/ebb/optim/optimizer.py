"""What all optimisers share. Groups and state are dicts, as scripts expect."""

from __future__ import annotations

import copy
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ebb._ebb import Tensor
from ebb._layout import as_real
from ebb._methods import Hook
from ebb._trees import leaves, map_leaves
from ebb._types import Error
from ebb.nn._module import clear_gradients

__all__ = ["Optimizer", "ParamsT", "required"]

ParamsT = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[dict[str, Any]]


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


required: Any = _Required()  # The default of an option that each group must give.


def _step_with_hooks(optimizer: Optimizer, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    hooks, args = list(optimizer._step_hooks.values()), (optimizer, *args)
    for hook in [hook for is_before, hook in hooks if is_before]:
        args, kwargs = hook(optimizer, args, kwargs) or (args, kwargs)
    result = step(*args[1:], **kwargs)
    for hook in [hook for is_before, hook in hooks if not is_before]:
        hook(optimizer, args, kwargs)
    return result


def _beside(parameter: Tensor, state: Any) -> Any:
    """The state, with its arrays on the parameter's device. Single numbers stay where they are."""

    def is_astray(x: Any) -> bool:
        return isinstance(x, Tensor) and x.ndim > 0 and x.device != parameter.device

    if not any(map(is_astray, leaves(state))):
        return state
    return map_leaves(state, lambda x: x.to(parameter.device) if is_astray(x) else x)


class Optimizer:
    """Groups of parameters with their options, and a dict of state for each parameter."""

    _step_hooks: dict[object, tuple[bool, Callable[..., Any]]]  # The flag is true for a pre-hook.

    def __init__(self, params: ParamsT, defaults: Mapping[str, Any]) -> None:
        if isinstance(params, Tensor | set):
            raise TypeError(f"Optimizer: expected a sequence of parameters, not a {type(params).__name__}")
        self.defaults: dict[str, Any] = dict(defaults)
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
        """The dict itself becomes the group, with the defaults filled in."""
        given = param_group["params"]
        given = [given] if isinstance(given, Tensor) else list(given)
        group = {**self.defaults, **param_group, "params": given}
        if given and all(isinstance(each, tuple) for each in given):
            group["param_names"], group["params"] = map(list, zip(*given, strict=True))
        if missing := [name for name, value in group.items() if value is required]:
            raise Error(f"Optimizer: a group has no value for {missing[0]}")
        if type(self).step.__module__.startswith("ebb."):  # PyTorch's own also step the two parts apart.
            group["params"] = [as_real(p) if isinstance(p, Tensor) else p for p in group["params"]]
        seen = set(map(id, self._parameters()))
        for parameter in group["params"]:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"Optimizer: expected a tensor, not a {type(parameter).__name__}")
            if not parameter.is_leaf or id(parameter) in seen:
                fault = "listed twice" if parameter.is_leaf else "not a leaf"
                raise Error(f"Optimizer: the parameter of shape {list(parameter.shape)} is {fault}")
            seen.add(id(parameter))
        self._check(group)
        param_group.update(group)
        self.param_groups.append(param_group)

    def register_step_pre_hook(self, hook: Callable[..., Any]) -> Hook:
        """`hook(optimizer, args, kwargs)` runs before each step, and may return other arguments."""
        return self._add_step_hook(True, hook)

    def register_step_post_hook(self, hook: Callable[..., Any]) -> Hook:
        return self._add_step_hook(False, hook)

    def _add_step_hook(self, is_before: bool, hook: Callable[..., Any]) -> Hook:
        if "_step_hooks" not in vars(self):
            vars(self).update(_step_hooks={}, step=functools.partial(_step_with_hooks, self, self.step))
        self._step_hooks[key := object()] = (is_before, hook)

        def remove() -> None:
            self._step_hooks.pop(key, None)

        return Hook(remove)

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        """Loading ends with this call, so a subclass can complete an old state here."""
        vars(self).update(state)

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
        states = {number: self._tidied(state) for number, state in states.items()}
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
        state = defaultdict(dict, {by_number[n]: _beside(by_number[n], state) for n, state in states.items()})
        self.__setstate__({"state": state, "param_groups": groups})

    def _tidied(self, state: Any) -> Any:
        """A parameter's saved state, in the form that this optimiser keeps."""
        return state

    def _faults(self, state: Mapping[str, Any], parameter: Tensor) -> list[str]:
        """What is wrong with a parameter's saved state."""
        return []

    def __repr__(self) -> str:
        groups = [{**group, "params": len(group["params"])} for group in self.param_groups]
        return f"{type(self).__name__}({', '.join(map(str, groups))})"
