"""Writing and loading a module's state dict. Module's methods, which programs override, come here."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ebb._creation import as_tensor
from ebb._ebb import Tensor
from ebb._types import Error
from ebb.nn._members import Kind, dotted
from ebb.nn.parameter import Parameter

if TYPE_CHECKING:
    from ebb.nn._module import Module

_EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def _persistent(module: Module) -> dict[str, Tensor]:
    return module._own(Kind.PARAMETER) | module._own(Kind.BUFFER)


def save_own(module: Module, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
    for name, x in _persistent(module).items():
        destination[prefix + name] = x if keep_vars else x.detach()
    if module._overrides("get_extra_state"):
        destination[prefix + _EXTRA_STATE] = module.get_extra_state()


def save(module: Module, destination: Any, prefix: str, keep_vars: bool) -> OrderedDict[str, Any]:
    state: Any = destination
    if state is None:
        state = OrderedDict()
        state._metadata = OrderedDict()
    metadata = getattr(state, "_metadata", {})[prefix[:-1]] = {"version": module._version}
    for hook in module._hooks_for("state_dict_pre"):
        hook(module, prefix, keep_vars)
    module._save_to_state_dict(state, prefix, keep_vars)
    for name, child in module._own(Kind.CHILD).items():
        child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
    for hook in module._hooks_for("state_dict"):
        state = state if (changed := hook(module, state, prefix, metadata)) is None else changed
    return cast(OrderedDict[str, Any], state)


def load_own(
    module: Module,
    state_dict: dict[str, Any],
    prefix: str,
    local_metadata: dict[str, Any],
    strict: bool,
    faults: tuple[list[str], list[str], list[str]],
) -> None:
    missing_keys, unexpected_keys, error_msgs = faults
    for hook in module._hooks_for("load_state_dict_pre"):
        hook(module, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
    own = _persistent(module)
    for name, x in own.items():
        key = prefix + name
        if key not in state_dict:
            missing_keys += [key] * strict
        elif not isinstance(given := state_dict[key], Tensor):
            error_msgs.append(f'"{key}" is not a tensor with elements')
        elif given.shape != x.shape:
            error_msgs.append(f'"{key}" has shape {list(given.shape)}, expected {list(x.shape)}')
        elif not local_metadata.get("assign_to_params_buffers"):
            x.detach().copy_(given.detach())
        elif isinstance(x, Parameter):
            parameter = given if isinstance(given, Parameter) else Parameter(given, False)
            setattr(module, name, parameter.requires_grad_(x.requires_grad))
        else:
            setattr(module, name, given)
    known = {*own, *module._modules}
    if module._overrides("set_extra_state"):
        known.add(_EXTRA_STATE)
        if prefix + _EXTRA_STATE in state_dict:
            module.set_extra_state(state_dict[prefix + _EXTRA_STATE])
        else:
            missing_keys += [prefix + _EXTRA_STATE] * strict
    for key in state_dict if strict else ():
        name = key.removeprefix(prefix)
        if key.startswith(prefix) and name not in known and name.partition(".")[0] not in module._modules:
            unexpected_keys.append(key)


def _as_loadable(value: Any, key: str) -> Any:
    """Another library's array as a tensor. A module's extra state is its own affair."""
    return as_tensor(value) if hasattr(value, "__dlpack__") and not key.endswith(_EXTRA_STATE) else value


def _takes_part_in_loading(module: Module) -> bool:
    """False if the C++ half can load the module by itself."""
    return (
        module._overrides("_load_from_state_dict", "set_extra_state")
        or any(x.is_complex() for x in _persistent(module).values())
        or bool(module._hooks_for("load_state_dict_pre") + module._hooks_for("load_state_dict_post"))
    )


def load(root: Module, state_dict: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    state = {name: _as_loadable(x, name) for name, x in state_dict.items()}
    metadata = getattr(state_dict, "_metadata", None) or {}
    is_customised = assign
    for path, module in root.named_modules(remove_duplicate=False):
        is_customised |= _takes_part_in_loading(module)
        counter = module._own(Kind.BUFFER).get("num_batches_tracked")
        if counter is not None and metadata.get(path, {}).get("version", 1) < module._version:
            state.setdefault(dotted(path, "num_batches_tracked"), counter)
    if not is_customised:
        return IncompatibleKeys(*root._native.load_state_dict(state, strict))

    keys, faults = IncompatibleKeys([], []), list[str]()

    def visit(module: Module, part: dict[str, Any], prefix: str) -> None:
        local = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
        module._load_from_state_dict(part, prefix, local, True, *keys, faults)
        for name, child in module._own(Kind.CHILD).items():
            start = f"{prefix}{name}."
            visit(child, {key: x for key, x in part.items() if key.startswith(start)}, start)
        for hook in module._hooks_for("load_state_dict_post"):
            hook(module, keys)

    visit(root, state, "")
    if strict:
        faults += [f'"{key}" is missing' for key in keys.missing_keys]
        faults += [f'"{key}" is unexpected' for key in keys.unexpected_keys]
    if faults:
        raise Error("\n  ".join(["load_state_dict: not everything was loaded, because", *faults]))
    return keys
