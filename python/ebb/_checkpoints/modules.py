"""Whole modules in checkpoints. PyTorch pickles a module as its attributes, so Ebb writes and reads those."""

from __future__ import annotations

import inspect
from collections import OrderedDict
from numbers import Number
from typing import Any, get_args

from ebb import nn, optim, random
from ebb._checkpoints.builders import expect
from ebb._checkpoints.layer_sizes import bytes_to_build
from ebb._ebb import Tensor
from ebb._types import Error
from ebb.nn._hooks import Entry, Event
from ebb.nn._members import Kind
from ebb.nn._module import Module
from ebb.nn._native import Layer

_OWN_BOOKS = ("_native", "_members", "_hooks", "_deleted")
_NOT_OPTIONS = ("self", "device", "dtype", "_weight", "_freeze")
_DICTS = (
    "_members",
    "_hooks",
    "_parameters",
    "_buffers",
    "_modules",
    *map("_{}_hooks".format, get_args(Event)),
)
# The dicts that say which hooks have an option of `Entry`.
_HOOK_OPTIONS = {
    "_forward_pre_hooks_with_kwargs": ("forward_pre", "with_kwargs"),
    "_forward_hooks_with_kwargs": ("forward", "with_kwargs"),
    "_forward_hooks_always_called": ("forward", "always_call"),
}


def pytorch_name(value: Any) -> str | None:
    """The full name under which PyTorch pickles its counterpart of one of Ebb's classes or functions."""
    name = getattr(value, "__name__", "")
    if value is nn.functional.gelu:
        return "torch._C._nn.gelu"
    for namespace, path in [
        (nn.parameter, "nn.parameter"),
        (nn.parallel, "nn.parallel"),
        (nn, f"nn.modules.{nn.modules._family_of(name)}"),
        (nn.functional, "nn.functional"),
        (nn.utils.rnn, "nn.utils.rnn"),
        (optim, f"optim.{name.lower()}"),
        (optim.lr_scheduler, "optim.lr_scheduler"),
    ]:
        if name in namespace.__all__ and getattr(namespace, name) is value:
            return f"torch.{path}.{name}"
    return None


def from_pytorch_name(module: str, name: str) -> Any:
    """The layer or the function of that name, if there is one."""
    if module in ("torch.nn.functional", "torch._C._nn") and name in nn.functional.__all__:
        return getattr(nn.functional, name)
    found = getattr(nn.modules, name, None) if module.startswith("torch.nn.modules.") else None
    return found if isinstance(found, type) and issubclass(found, Module) else None


def built_in_class(module: Module) -> type[Module]:
    found: type[Module] = next(cls for cls in type(module).__mro__ if getattr(nn, cls.__name__, None) is cls)
    return found


def _options(cls: type[Module]) -> dict[str, inspect.Parameter]:
    found = inspect.signature(cls.__init__).parameters
    return {
        name: option
        for name, option in found.items()
        if name not in _NOT_OPTIONS and option.kind not in (option.VAR_POSITIONAL, option.VAR_KEYWORD)
    }


def _derived_attributes(layer: Any) -> dict[str, Any]:
    """What PyTorch's constructors work out from their arguments."""
    if isinstance(layer, nn.modules.RNNBase):
        names = [name for group in layer._all_weights for name in group]
        derived = {name: getattr(layer, name) for name in ("mode", "proj_size", "_all_weights")}
        return derived | {"_flat_weights_names": names, "_flat_weights": [getattr(layer, n) for n in names]}
    if not layer._kind.startswith("Conv"):
        return {}
    return {name: getattr(layer, name) for name in ("transposed", "_reversed_padding_repeated_twice")}


def describe(module: Module) -> dict[str, Any]:
    """The attributes that PyTorch's module would have."""
    state: dict[str, Any] = {}
    if isinstance(module, Layer):
        for name, option in _options(built_in_class(module)).items():
            state[name] = getattr(module, name, option.default)
        state |= module._settings() | _derived_attributes(module)
    state |= vars(module)
    for name in (*_OWN_BOOKS, *module._members):
        state.pop(name, None)
    entries = (module._hooks or {}).items()
    for event in get_args(Event):
        state[f"_{event}_hooks"] = OrderedDict((n, e.function) for n, e in entries if e.event == event)
    for name, (event, flag) in _HOOK_OPTIONS.items():
        state[name] = OrderedDict((n, True) for n, e in entries if e.event == event and getattr(e, flag))
    return state | {
        "training": module.training,
        "_parameters": dict(module._parameters),
        "_buffers": dict(module._buffers),
        "_non_persistent_buffers_set": set(module._non_persistent_buffers_set),
        "_modules": dict(module._modules),
        "_is_full_backward_hook": True if module._hooks_for("backward") else None,
    }


def check_state(cls: type[Module], state: Any) -> None:
    """Restoring a module calls its methods and those of its dicts, so a file must not supply any of them."""
    for name, value in expect(state, dict, "a module's attributes").items():
        hides_method = inspect.isroutine(inspect.getattr_static(cls, expect(name, str, "a name"), None))
        if (hides_method and callable(value) and name != "forward") or name == "_built_in":
            raise Error(f"the pickle replaces {name!r} of a {cls.__name__}")
        if name in _DICTS:
            expect(value, dict | None, name)


def _is_constructed(cls: type[Module], children: Any) -> bool:
    return issubclass(cls, Layer) or not children


def bytes_to_restore(module: Module, state: dict[str, Any]) -> float:
    """Restoring a layer runs its constructor, with sizes that the state gives."""
    if "_native" in state:
        return bytes_to_build(expect(state["_native"][1], dict, "a layer's options"))
    cls = built_in_class(module)
    options = _options(cls) if _is_constructed(cls, state.get("_modules")) else {}
    given = {name: state.get(name, option.default) for name, option in options.items()}
    return bytes_to_build({name: x for name, x in given.items() if x is not inspect.Parameter.empty})


def construct(cls: type[Module], attributes: dict[str, Any], tensors: dict[str, Any]) -> Module:
    """A layer with the options that these attributes show."""
    arguments = {name: attributes[name] for name in _options(cls) if name in attributes}
    if "bias" in _options(cls) and "bias" in tensors:
        arguments["bias"] = tensors["bias"] is not None
    for name, value in arguments.items():  # A constructor would call an object's methods.
        if name not in ("activation", "distance_function"):
            for part in value if isinstance(value, tuple | list) else [value]:
                expect(part, Number | str | Tensor | None, f"the option {name}")
    with random.fork_rng():
        return cls(**arguments)


def restore(module: Module, state: dict[str, Any]) -> None:
    """Fills a module that no constructor has run on."""
    attributes = dict(state)
    parameters, buffers, children = (attributes.pop(name) for name in ("_parameters", "_buffers", "_modules"))
    transient, training = attributes.pop("_non_persistent_buffers_set", ()), attributes.pop("training")
    options = {use: attributes.pop(name, {}) for name, use in _HOOK_OPTIONS.items()}
    hooks = {
        number: Entry(event, hook, *(number in options.get((event, o), ()) for o in Entry._fields[2:]))
        for event in get_args(Event)
        for number, hook in attributes.pop(f"_{event}_hooks", {}).items()
    }
    if attributes.get("_is_full_backward_hook") is False and any(
        e.event == "backward" for e in hooks.values()
    ):
        raise Error(
            f"a saved {type(module).__name__} has a hook from register_backward_hook, which is not supported"
        )
    cls = built_in_class(module)
    if any(not isinstance(name, str) or name in _OWN_BOOKS for name in attributes):
        raise Error(f"a saved {type(module).__name__} has an attribute that no module can have")
    if _is_constructed(cls, children):
        blank = construct(cls, attributes, parameters)
        vars(module).update(vars(blank))
        for name in blank._settings() if isinstance(blank, Layer) else ():
            attributes.pop(name, None)
        for name in list(module._members):
            Module.__delattr__(module, name)
    else:
        Module.__init__(module)
    vars(module).update(attributes)
    for kind, members in ((Kind.PARAMETER, parameters), (Kind.BUFFER, buffers), (Kind.CHILD, children)):
        for name, value in members.items():
            module._register_checked(name, Kind.TRANSIENT_BUFFER if name in transient else kind, value)
    for name in ("weight", "bias") if isinstance(module, Layer) else ():
        if isinstance(computed := attributes.get(name), Tensor):  # As by `weight_norm`.
            module._register(name, Kind.TRANSIENT_BUFFER, computed)
    module._native.training = bool(training)
    vars(module)["_hooks"] = hooks
    module._redirect_if_customised()
