"""The functions that a module calls around its forward, its backward and its state dict."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ebb._creation import zeros
from ebb._ebb import Tensor, is_grad_enabled
from ebb._methods import Hook
from ebb._types import Error
from ebb.autograd import Function

if TYPE_CHECKING:
    from ebb.nn._module import Module

# PyTorch keeps each kind in a dict named `_KIND_hooks`.
Event = Literal[
    "forward_pre", "forward", "backward_pre", "backward",
    "state_dict_pre", "state_dict", "load_state_dict_pre", "load_state_dict_post",
]  # fmt: skip
_Gradients = tuple[Tensor | None, ...]
_numbers = itertools.count()


class Entry(NamedTuple):
    event: Event
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


def functions_for(event: Event, entries: Iterable[Entry]) -> list[Callable[..., Any]]:
    return [entry.function for entry in entries if entry.event == event]


def add_hook(module: Module, entry: Entry, prepend: bool = False) -> Hook:
    present, reference = module._hooks or {}, weakref.ref(module)
    number = next(n for n in _numbers if n not in present)  # Some may come from another process.
    vars(module)["_hooks"] = {number: entry} | present if prepend else present | {number: entry}
    module._redirect_if_customised()

    def remove() -> None:
        if (owner := reference()) is not None and owner._hooks:
            owner._hooks.pop(number, None)
            owner._redirect_if_customised()

    return Hook(remove)


class _Hooks(MutableMapping[int, Any]):
    """A module's hooks for one event. Changing this changes the module."""

    def __init__(self, module: Module, event: Event) -> None:
        self._module, self._event = module, event

    def _entries(self) -> dict[int, Entry]:
        return {n: entry for n, entry in (self._module._hooks or {}).items() if entry.event == self._event}

    def __getitem__(self, number: int) -> Any:
        return self._entries()[number].function

    def __setitem__(self, number: int, hook: Any) -> None:
        vars(self._module)["_hooks"] = (self._module._hooks or {}) | {number: Entry(self._event, hook)}
        self._module._redirect_if_customised()

    def __delitem__(self, number: int) -> None:
        del (self._module._hooks if number in self and self._module._hooks else {})[number]

    def __iter__(self) -> Iterator[int]:
        return iter(self._entries())

    def __len__(self) -> int:
        return len(self._entries())


def hooks_property(event: Event) -> property:
    def replace(module: Module, hooks: Mapping[int, Any]) -> None:
        kept, present = dict(hooks), _Hooks(module, event)
        present.clear()
        present.update(kept)

    return property(lambda module: _Hooks(module, event), replace)


class _Watch(Function):
    """Passes tensors through. Their gradients pass through `change` together."""

    @staticmethod
    def forward(ctx: Any, change: Callable[[_Gradients], _Gradients], *tensors: Tensor) -> Any:
        ctx.change = change
        return tensors

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        return None, *ctx.change(gradients)


def _watched(values: Sequence[Any], change: Callable[[_Gradients], _Gradients]) -> tuple[Any, ...] | None:
    """None if no value has a gradient. `change` sees a gradient for each tensor, if only zeros, and None for
    each other value."""
    places = [i for i, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]
    constants = {
        i: (x.shape, x.dtype) for i, x in enumerate(values) if isinstance(x, Tensor) and i not in places
    }
    count = len(values)

    def change_some(gradients: _Gradients) -> _Gradients:
        found: dict[int, Tensor | None] = {
            i: zeros(shape, dtype=dtype) for i, (shape, dtype) in constants.items()
        }
        found.update(zip(places, gradients, strict=True))
        changed = change(tuple(map(found.get, range(count))))
        return tuple(changed[i] for i in places)

    if not places:
        return None
    passed = dict(zip(places, _Watch.apply(change_some, *(values[i] for i in places)), strict=True))
    return tuple(passed.get(i, x) for i, x in enumerate(values))


class _Backward:
    """The backward hooks of one call."""

    def __init__(self, module: Any, entries: Sequence[Entry]) -> None:
        self._module = module
        self.before, self.after = functions_for("backward_pre", entries), functions_for("backward", entries)
        self._of_outputs: _Gradients | None = None
        self._unwatched_inputs: int | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        watched = _watched(args, self._at_inputs)
        self._unwatched_inputs = None if watched else len(args)
        return watched or args

    def watch_output(self, output: Any) -> Any:
        if not isinstance(output, tuple):
            return (_watched([output], self._at_outputs) or [output])[0]
        watched = _watched(output, self._at_outputs) or output
        return type(output)(*watched) if hasattr(output, "_fields") else watched

    def _through(
        self, hooks: list[Callable[..., Any]], gradients: _Gradients, *more: _Gradients
    ) -> _Gradients:
        for hook in hooks:
            if (changed := hook(self._module, gradients, *more)) is not None:
                if len(changed) != len(gradients):
                    raise Error(f"a backward hook gave {len(changed)} gradients, expected {len(gradients)}")
                gradients = tuple(changed)
        return gradients

    def _at_outputs(self, gradients: _Gradients) -> _Gradients:
        self._of_outputs = gradients = self._through(self.before, gradients)
        if self._unwatched_inputs is not None:
            self._at_inputs((None,) * self._unwatched_inputs)
        return gradients

    def _at_inputs(self, gradients: _Gradients) -> _Gradients:
        of_outputs, self._of_outputs = self._of_outputs, None
        # A second derivative can reach the inputs without passing the outputs.
        return gradients if of_outputs is None else self._through(self.after, gradients, of_outputs)


def call_with_hooks(module: Any, entries: list[Entry], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The module's forward, with these hooks."""
    waiting = [entry for entry in entries if entry.event == "forward"]
    backward = _Backward(module, entries)
    watches = bool(backward.before or backward.after) and is_grad_enabled()
    output = None

    def after(entry: Entry) -> Any:
        return entry.function(module, args, *[kwargs] * entry.with_kwargs, output)

    try:
        for event, hook, with_kwargs, _ in entries:
            if event == "forward_pre" and with_kwargs:
                args, kwargs = hook(module, args, kwargs) or (args, kwargs)
            elif event == "forward_pre" and (changed := hook(module, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        args = backward.watch_inputs(args) if watches else args
        output = module.forward(*args, **kwargs)
        while waiting:
            if (changed := after(waiting.pop(0))) is not None:
                output = changed
    except Exception:
        for entry in waiting:
            if entry.always_call:
                after(entry)
        raise
    return backward.watch_output(output) if watches else output
