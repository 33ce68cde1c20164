"""The base of all modules.

Each has a C++ half, `_native`, which it owns. The C++ half refers back only weakly, so Python's collector
sees every cycle. Members are mirrored in `__dict__`, which makes reading one an ordinary attribute lookup.
"""

from __future__ import annotations

import builtins
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from functools import partial
from typing import Any, ClassVar, NoReturn, Self

from ebb import _ebb, _types
from ebb._creation import zeros_like
from ebb._devices import gpu_named, names_gpu
from ebb._ebb import NativeModule, Tensor
from ebb._layout import as_real
from ebb._methods import Hook
from ebb._types import Device, Error
from ebb.autograd import no_grad
from ebb.cuda import current_device
from ebb.nn import _state_dicts
from ebb.nn._hooks import Entry, Event, add_hook, call_with_hooks, functions_for, hooks_property
from ebb.nn._members import BUFFERS, Kind, Members, dotted
from ebb.nn._state_dicts import IncompatibleKeys
from ebb.nn.parameter import Buffer, Parameter

_PICKLE_VERSION = 2


def _skip_first(function: Callable[..., Any], first: object, *rest: object) -> Any:
    return function(*rest)


class Module:
    """A function with parameters, buffers and child modules, which are registered by assigning them."""

    _native: NativeModule
    _members: dict[str, Kind]
    _hooks: dict[int, Entry] | None = None
    _version = 1  # Of the module's part of a state dict.
    _built_in: ClassVar[dict[str, builtins.type[Module]]] = {}  # By the name of the C++ class.

    def __init__(self) -> None:
        self._attach(NativeModule.make("Module", {}))

    def _attach(self, native: NativeModule) -> None:
        members = native.members(Parameter)
        self.__dict__.update(_native=native, _members={name: Kind(kind) for name, kind, _ in members})
        for name, _, value in members:
            if isinstance(value, NativeModule):
                self.__dict__[name] = child = object.__new__(self._built_in.get(value.kind(), Module))
                child._attach(value)
            else:
                self.__dict__[name] = value
        self._redirect_if_customised()

    def _redirect_if_customised(self) -> None:
        """A built-in layer calls its children in C++, unless Python has something to add."""
        if self._built_in.get(self._native.kind()) is type(self) and not self._is_customised():
            self._native.redirect(None)
            return
        reference = weakref.ref(self)

        def call(inputs: tuple[Tensor, ...]) -> Any:
            if (module := reference()) is None:
                raise Error("Module: the module has been deleted")
            outputs = module(*inputs)
            return (outputs,) if isinstance(outputs, Tensor) else outputs

        self._native.redirect(call)

    def _is_customised(self) -> bool:
        return bool(self._hooks) or "forward" in self.__dict__

    # Calling

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._hooks:
            return self.forward(*args, **kwargs)
        return call_with_hooks(self, list(self._hooks.values()), args, kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Like `torch.compile`, it leaves the module to run eagerly."""
        from ebb.torch._compile import compile  # It needs this file.

        compile(self, *args, **kwargs)

    # Hooks

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """`hook(module, args)` runs before each call, and may return other arguments."""
        return add_hook(self, Entry("forward_pre", hook, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> Hook:
        """`hook(module, args, output)` runs after each call, and may return another output."""
        return add_hook(self, Entry("forward", hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> Hook:
        """`hook(module, grad_output)` may return other gradients for the outputs."""
        return add_hook(self, Entry("backward_pre", hook), prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> Hook:
        """`hook(module, grad_input, grad_output)` may return other gradients for the positional inputs."""
        return add_hook(self, Entry("backward", hook), prepend)

    def register_backward_hook(self, hook: Callable[..., Any]) -> NoReturn:
        """PyTorch gives this hook the gradients of whichever operator its module happens to end with."""
        raise Error("register_backward_hook is not supported; use register_full_backward_hook")

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> Hook:
        return add_hook(self, Entry("state_dict_pre", hook))

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> Hook:
        return add_hook(self, Entry("state_dict", hook))

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> Hook:
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(self, hook: Callable[..., Any], with_module: bool = False) -> Hook:
        return add_hook(
            self, Entry("load_state_dict_pre", hook if with_module else partial(_skip_first, hook))
        )

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> Hook:
        return add_hook(self, Entry("load_state_dict_post", hook))

    def _hooks_for(self, event: Event) -> list[Callable[..., Any]]:
        return functions_for(event, self._hooks.values()) if self._hooks else []

    # Members

    def _register(self, name: str, kind: Kind, value: Any) -> None:
        if kind is Kind.CHILD:
            self._native.register_module(name, None if value is None else value._native)
        elif kind is Kind.PARAMETER:
            self._native.register_parameter(name, None if value is None else as_real(value))
        else:
            self._native.register_buffer(name, None if value is None else as_real(value), kind is Kind.BUFFER)
        self._members[name] = kind
        self.__dict__[name] = value

    def _register_checked(self, name: str, kind: Kind, value: Any) -> None:
        expected = {Kind.PARAMETER: Parameter, Kind.CHILD: Module}.get(kind, Tensor)
        if value is not None and not isinstance(value, expected):
            raise TypeError(f"{name!r} must be a {expected.__name__} or None, not a {type(value).__name__}")
        is_method = hasattr(getattr(type(self), name, None), "__get__")
        if not name or "." in name or name in ("_native", "_members") or is_method:
            raise Error(f"{type(self).__name__}: a member cannot be named {name!r}")
        self._register(name, kind, value)

    def _require_free(self, name: str, *kinds: Kind) -> None:
        """Only assignment may change what kind of thing a name stands for."""
        if name in vars(self) and self._members.get(name) not in kinds:
            raise KeyError(f"attribute {name!r} already exists")

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._require_free(name, Kind.PARAMETER)
        self._register_checked(name, Kind.PARAMETER, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        self._require_free(name, *BUFFERS)
        self._register_checked(name, Kind.BUFFER if persistent else Kind.TRANSIENT_BUFFER, tensor)

    def add_module(self, name: str, module: Module | None) -> None:
        self._require_free(name, Kind.CHILD)
        self._register_checked(name, Kind.CHILD, module)

    register_module = add_module

    def __setattr__(self, name: str, value: Any) -> None:
        kind = self.__dict__.get("_members", {}).get(name)
        if isinstance(value, Parameter):
            kind = Kind.PARAMETER
        elif isinstance(value, Module) and kind is not Kind.PARAMETER:
            kind = Kind.CHILD
        elif isinstance(value, Buffer) and kind is not Kind.PARAMETER:
            kind = Kind.BUFFER if value.persistent else Kind.TRANSIENT_BUFFER
        if kind is not None:
            self._register_checked(name, kind, value)
        else:
            super().__setattr__(name, value)
            if name == "forward":
                self._redirect_if_customised()

    def __getattr__(self, name: str) -> Any:
        if name in ("_native", "_members"):
            raise AttributeError(f"{type(self).__name__} must call super().__init__() first")
        return super().__getattribute__(name)

    def __delattr__(self, name: str) -> None:
        if self._members.pop(name, None) is not None:
            self._native.unregister(name)
        super().__delattr__(name)

    def _own(self, *kinds: Kind) -> dict[str, Any]:
        values = self.__dict__
        return {
            name: values[name]
            for name, kind in self._members.items()
            if kind in kinds and values[name] is not None
        }

    # Private in PyTorch too, but scripts read and write them.

    @property
    def _modules(self) -> MutableMapping[str, Any]:
        return Members(self, Kind.CHILD)

    @_modules.setter
    def _modules(self, children: Mapping[str, Module | None]) -> None:
        kept = dict(children)
        self._modules.clear()
        self._modules.update(kept)

    @property
    def _parameters(self) -> MutableMapping[str, Any]:
        return Members(self, Kind.PARAMETER)

    @property
    def _buffers(self) -> MutableMapping[str, Any]:
        return Members(self, *BUFFERS)

    @property
    def _non_persistent_buffers_set(self) -> frozenset[str]:
        return frozenset(Members(self, Kind.TRANSIENT_BUFFER))

    _forward_pre_hooks = hooks_property("forward_pre")
    _forward_hooks = hooks_property("forward")
    _backward_hooks = hooks_property("backward")

    def _get_name(self) -> str:
        return type(self).__name__

    def named_children(self) -> Iterator[tuple[str, Module]]:
        seen = set()
        for name, child in self._own(Kind.CHILD).items():
            if id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        seen = set() if memo is None else memo
        pending = [(prefix, self)]
        while pending:
            path, module = pending.pop()
            if module not in seen:
                if remove_duplicate:
                    seen.add(module)
                yield path, module
                pending += [
                    (dotted(path, name), child)
                    for name, child in reversed([*module._own(Kind.CHILD).items()])
                ]

    def _named_tensors(
        self, kinds: list[Kind], prefix: str, recurse: bool, distinct: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        modules = (
            self.named_modules(prefix=prefix, remove_duplicate=distinct) if recurse else [(prefix, self)]
        )
        for path, module in modules:
            for name, tensor in module._own(*kinds).items():
                if not (distinct and id(tensor) in seen):
                    seen.add(id(tensor))
                    yield dotted(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_tensors([Kind.PARAMETER], prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_tensors([*BUFFERS], prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        module = self
        for name in target.split(".") if target else []:
            if name not in module._own(Kind.CHILD):
                raise AttributeError(f"{type(module).__name__} has no child {name!r}")
            module = module._own(Kind.CHILD)[name]
        return module

    def get_parameter(self, target: str) -> Parameter:
        path, _, name = target.rpartition(".")
        parameter: Parameter | None = self.get_submodule(path)._own(Kind.PARAMETER).get(name)
        if parameter is None:
            raise AttributeError(f"{type(self).__name__} has no parameter {target!r}")
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        path, _, name = target.rpartition(".")
        buffer: Tensor | None = self.get_submodule(path)._own(*BUFFERS).get(name)
        if buffer is None:
            raise AttributeError(f"{type(self).__name__} has no buffer {target!r}")
        return buffer

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def apply(self, fn: Callable[[Any], object]) -> Self:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # State

    def _overrides(self, *methods: str) -> bool:
        return any(
            name in vars(self) or getattr(type(self), name) is not getattr(Module, name) for name in methods
        )

    def get_extra_state(self) -> Any:
        """A subclass may define it, and `set_extra_state`, to keep any object in its state dict."""
        raise NotImplementedError(f"{type(self).__name__} has no get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no set_extra_state")

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        _state_dicts.save_own(self, destination, prefix, keep_vars)

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> OrderedDict[str, Any]:
        return _state_dicts.save(self, destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads what is the module's own, and none of its children's."""
        faults = missing_keys, unexpected_keys, error_msgs
        _state_dicts.load_own(self, state_dict, prefix, local_metadata, strict, faults)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copies tensors or arrays in. If anything is wrong, it lists every fault. It then changes nothing,
        unless with `assign`, or where a module's own code takes part in loading."""
        return _state_dicts.load(self, state_dict, strict, assign)

    @property
    def training(self) -> bool:
        return self._native.training

    @training.setter
    def training(self, mode: bool) -> None:
        self._native.training = bool(mode)

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Converts every tensor. A parameter stays the same object, and a buffer is replaced."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for parameter in self._own(Kind.PARAMETER).values():
            with no_grad():
                converted, gradient = fn(parameter), parameter.grad
                if converted is not parameter:
                    parameter.data = converted
                    parameter.grad = None if gradient is None else fn(gradient)
        for name, buffer in self._own(*BUFFERS).items():
            if (converted := fn(buffer)) is not buffer:
                self._register(name, self._members[name], converted)
        return self

    def to(
        self,
        *targets: Tensor | _types.dtype | Device | bool,
        dtype: _types.dtype | None = None,
        device: Device = None,
        non_blocking: bool = False,
        memory_format: _types.memory_format | None = None,
    ) -> Self:
        """`memory_format` applies to the parameters and buffers of four or five dimensions."""
        for target in (*targets, device):
            if isinstance(target, Tensor | _types.dtype):
                dtype, device = (
                    (target.dtype, target.device) if isinstance(target, Tensor) else (target, device)
                )
            elif target is not None and not isinstance(target, bool):  # `non_blocking`, by position.
                device = target
        if names_gpu(device):
            current_device()  # Raises if there is none, even for a module without tensors.
        if dtype is not None and not dtype.is_floating_point:
            raise Error(f"Module.to: expected a floating dtype, found {dtype}")
        for name, parameter in self.named_parameters() if dtype is not None else ():
            if parameter.is_complex():
                raise Error(f"Module.to: {dtype} would discard the imaginary part of the parameter {name!r}")

        def convert(x: Tensor) -> Tensor:
            format = memory_format if x.ndim in (4, 5) else None
            kind = dtype if x.is_floating_point() or x.is_complex() else None
            return x.to(dtype=kind, device=device, memory_format=format)

        if memory_format is not None:  # If it does not suit them all, none is changed.
            for x in (*self.parameters(), *self.buffers()):
                convert(x.detach()[:0] if x.ndim else x)
        return self._apply(convert)

    def type(self, dst_type: Any) -> Self:
        """Unlike `to`, it converts integer buffers too."""
        return self._apply(lambda x: x.type(dst_type))

    def to_empty(self, *, device: Device, recurse: bool = True) -> Self:
        return self._apply(lambda x: zeros_like(x, device=device), recurse)

    def share_memory(self) -> Self:
        return self._apply(lambda x: x.share_memory_())

    def cuda(self, device: object = None) -> Self:
        return self.to(gpu_named(device))

    def cpu(self) -> Self:
        return self._apply(lambda x: x.cpu())

    def _floats_to(self, dtype: _types.dtype) -> Self:
        """Unlike `to`, it leaves complex tensors alone."""
        return self._apply(lambda x: x.to(dtype) if x.is_floating_point() else x)

    def float(self) -> Self:
        return self._floats_to(_types.float32)

    def double(self) -> Self:
        return self._floats_to(_types.float64)

    def half(self) -> Self:
        return self._floats_to(_types.float16)

    def bfloat16(self) -> Self:
        return self._floats_to(_types.bfloat16)

    def __getstate__(self) -> dict[str, Any]:
        native = (self._native.kind(), self._native.settings(), self.training, _PICKLE_VERSION)
        return {**self.__dict__, "_native": native}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The readers of other states need every layer, and so come after this file.
        if "_native" not in state:
            from ebb._checkpoints.modules import restore

            return restore(self, state)
        if len(state["_native"]) == 3:
            from ebb.nn._old_pickles import upgraded

            state = upgraded(self, state)
        kind, settings, training, version = state["_native"]
        if version > _PICKLE_VERSION:
            raise Error(f"the module's pickle has version {version}; this Ebb reads up to {_PICKLE_VERSION}")
        generator = _ebb.get_rng_state()  # A copy must not use up random numbers.
        native = NativeModule.make(kind, settings)
        _ebb.set_rng_state(generator)
        for name, _, _ in native.members(Parameter):
            native.unregister(name)
        native.training = training
        self.__dict__.update(state, _native=native, _members={})
        for name, member_kind in state["_members"].items():
            self._register(name, member_kind, state[name])
        self._redirect_if_customised()

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        for name, child in self._own(Kind.CHILD).items():
            lines += f"({name}): {child!r}".splitlines()
        if self._own(Kind.CHILD) or len(lines) > 1:
            return "\n  ".join([f"{self._get_name()}(", *lines]) + "\n)"
        return f"{self._get_name()}({''.join(lines)})"


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none or (parameter.grad is not None and parameter.grad.is_sparse):
            parameter.grad = None
        elif parameter.grad is not None:
            parameter.grad = parameter.grad.detach().zero_()
