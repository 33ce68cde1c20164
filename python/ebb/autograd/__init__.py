"""Reverse-mode differentiation."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._lazy import complex_package, lazy_attribute
from ebb._types import Error
from ebb.autograd._gradcheck import gradcheck, gradgradcheck

if TYPE_CHECKING:  # At run time, it loads on first use.
    from ebb.autograd import functional

__all__ = [
    "Function",
    "FunctionCtx",
    "Variable",
    "backward",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "no_grad",
    "once_differentiable",
    "set_detect_anomaly",
    "set_grad_enabled",
]

_P = ParamSpec("_P")
_R = TypeVar("_R")


class _Inference(threading.local):
    def __init__(self) -> None:
        self.modes = [False]  # Of the `inference_mode` blocks that this thread is in.
        self.is_grad_enabled = False  # As it was last set. In inference mode that has no effect.


_inference = _Inference()


def is_inference_mode_enabled() -> bool:
    return _inference.modes[-1]


def is_grad_enabled() -> bool:
    return _inference.is_grad_enabled if _inference.modes[-1] else _ebb.is_grad_enabled()


def _set_grad_enabled(enabled: bool) -> None:
    _inference.is_grad_enabled = enabled
    _ebb.set_grad_enabled(enabled and not _inference.modes[-1])


class _GradMode:
    """Sets whether this thread records operators: in a `with` block, or as a decorator."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        is_bare_decorator = len(args) == 1 and callable(args[0])
        return cls()(args[0]) if is_bare_decorator else super().__new__(cls)  # type: ignore[call-arg]

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._previous: list[bool] = []

    def __enter__(self) -> None:
        self._previous.append(is_grad_enabled())
        _set_grad_enabled(self._enabled)

    def __exit__(self, *exception: object) -> None:
        _set_grad_enabled(self._previous.pop())

    def _again(self) -> _GradMode:
        """A block of its own for each call of a decorated function, since threads may share that."""
        return _GradMode(self._enabled)

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        def resumed(*args: Any, **kwargs: Any) -> Any:
            generator: Any = function(*args, **kwargs)
            sent = None
            while True:
                try:
                    with self._again():
                        item = generator.send(sent)
                except StopIteration as stop:
                    return stop.value
                sent = yield item

        def called(*args: Any, **kwargs: Any) -> Any:
            with self._again():
                return function(*args, **kwargs)

        return functools.wraps(function)(resumed if inspect.isgeneratorfunction(function) else called)


class no_grad(_GradMode):
    """Stops recording operators."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_GradMode):
    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(_GradMode):
    """A `no_grad` that `enable_grad` does not lift. Its tensors may be used in training afterwards."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)

    def __enter__(self) -> None:
        self._previous.append(is_grad_enabled())
        _inference.modes.append(not self._enabled)
        _set_grad_enabled(self._enabled)

    def __exit__(self, *exception: object) -> None:
        _inference.modes.pop()
        super().__exit__()

    def _again(self) -> _GradMode:
        return inference_mode(not self._enabled)


class set_grad_enabled(_GradMode):
    """Takes effect at once. As a `with` block or a decorator, it lasts only that long."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        self.__exit__()
        return super().__call__(function)


def set_detect_anomaly(mode: bool, check_nan: bool = True) -> AbstractContextManager[None]:
    """It can only be left off."""
    if mode:
        raise Error("set_detect_anomaly: mode=True is not supported")
    return nullcontext()


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """The old spelling of a new leaf that shares the elements of `data`. Every tensor counts as one."""

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Tensor:  # type: ignore[misc]
        return data.detach().requires_grad_(requires_grad)


def _listed(tensors: Tensor | Iterable[Any] | None) -> list[Any]:
    return [] if tensors is None else [tensors] if isinstance(tensors, Tensor) else list(tensors)


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Iterable[Tensor] | None = None,
) -> None:
    """Adds gradients to `.grad` of `inputs`, or of every leaf."""
    _ebb.backward(_listed(tensors), _listed(grad_tensors), bool(retain_graph), create_graph, _listed(inputs))


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Iterable[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    only_inputs: bool = True,
    allow_unused: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]:
    """Returns the gradients of `inputs`. An unused input's is None, or zeros with `materialize_grads`."""
    if not only_inputs:
        raise Error("grad: only_inputs=False is not supported; use backward")
    targets = _listed(inputs)
    if any(x is not None and x.is_complex() for x in (*_listed(outputs), *targets)):
        options: dict[str, Any] = {"allow_unused": allow_unused, "materialize_grads": materialize_grads}
        gradients: tuple[Tensor, ...] = complex_package().tensor.through_pairs(
            functools.partial(grad, retain_graph=retain_graph, create_graph=create_graph, **options),
            *(_listed(outputs), targets, _listed(grad_outputs)),
        )
        return gradients
    flags = (bool(retain_graph), create_graph, allow_unused or materialize_grads)
    found = _ebb.grad(_listed(outputs), targets, _listed(grad_outputs), *flags)
    if materialize_grads:
        return tuple(x.new_zeros(x.shape) if g is None else g for x, g in zip(targets, found, strict=True))
    return found


class FunctionCtx:
    """What a `Function`'s forward leaves for its backward. It takes any attributes."""

    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, ...]

    def __init__(self) -> None:
        self._to_save: tuple[Tensor | None, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()
        self._materialize_grads = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self._to_save = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._non_differentiable = outputs

    def set_materialize_grads(self, value: bool) -> None:
        self._materialize_grads = value


def _tupled(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)


def _tensors_among(values: Sequence[Any]) -> list[Tensor | None]:
    return [x if isinstance(x, Tensor) else None for x in values]


class Function:
    """An operation with a hand-written gradient. Define static `forward` and `backward`, and call `apply`."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., None] | None = None

    @classmethod
    def apply(cls, *args: Any) -> Any:
        ctx = FunctionCtx()
        result: Any = None

        def forward(needs: list[bool]) -> tuple[Any, ...]:
            nonlocal result
            ctx.needs_input_grad = tuple(needs)
            if cls.setup_context is None:
                result = cls.forward(ctx, *args)
            else:
                result = cls.forward(*args)
                cls.setup_context(ctx, args, result)
            outputs = _tensors_among(_tupled(result))
            excluded = [i for i, x in enumerate(outputs) if any(x is y for y in ctx._non_differentiable)]
            saved, ctx._to_save, ctx._non_differentiable = ctx._to_save, (), ()
            return outputs, saved, excluded, ctx._materialize_grads

        def backward(saved: tuple[Tensor, ...], gradients: tuple[Tensor, ...]) -> tuple[Any, ...]:
            ctx.saved_tensors = saved
            try:
                return _tupled(cls.backward(ctx, *gradients))
            finally:
                del ctx.saved_tensors

        outputs = _ebb.call_function(cls.__name__, _tensors_among(args), forward, backward)
        merged = tuple(old if new is None else new for old, new in zip(_tupled(result), outputs, strict=True))
        return merged if isinstance(result, tuple) else merged[0]


class _Barrier(Function):
    @staticmethod
    def forward(ctx: FunctionCtx, x: Tensor) -> Tensor:
        return x

    @staticmethod
    def backward(ctx: FunctionCtx, gradient: Tensor) -> Tensor:
        raise Error("a function that is marked once_differentiable cannot be differentiated twice")


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a `Function`'s backward that is not made of differentiable operators."""

    @functools.wraps(fn)
    def backward(ctx: FunctionCtx, *gradients: Any) -> Any:
        results = no_grad()(fn)(ctx, *gradients)
        if not _ebb.is_grad_enabled():
            return results
        return tuple(
            x if x is None else _Barrier.apply(x.detach().requires_grad_()) for x in _tupled(results)
        )

    return backward


def __getattr__(name: str) -> Any:
    if name in ("function", "grad_mode", "variable"):  # PyTorch's names for the parts of this module.
        return sys.modules[__name__]
    if name == "profiler":
        return lazy_attribute("ebb", name, {name: "_settings"})
    return lazy_attribute(__name__, name, {"functional": None})
