"""Mixed precision: products in a half type, and the scaling that keeps float16 gradients from vanishing."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar

from ebb import _ebb, _types
from ebb._ebb import Tensor
from ebb._lazy import parts_of
from ebb._trees import map_leaves
from ebb._types import Error

if TYPE_CHECKING:
    from ebb.optim import Optimizer

__all__ = [
    "GradScaler",
    "autocast",
    "custom_bwd",
    "custom_fwd",
    "get_autocast_dtype",
    "is_autocast_available",
    "is_autocast_enabled",
]

_P = ParamSpec("_P")
_R = TypeVar("_R")
_ABSENT_DEVICES = ("cuda", "mps", "xpu")


class _Thread(threading.local):
    def __init__(self) -> None:
        self.dtype = _types.bfloat16  # That of the innermost block, even one that is not enabled.
        self.outer: list[tuple[_types.dtype, _types.dtype | None]] = []


_thread = _Thread()


def _is_cpu(owner: str, device_type: str, enabled: bool) -> bool:
    if device_type != "cpu" and device_type not in _ABSENT_DEVICES:
        raise Error(f"{owner}: the device type is {device_type!r}; expected one such as 'cpu'")
    if device_type != "cpu" and enabled:
        warnings.warn(f"{owner}: it works only on the CPU, so for {device_type} it is disabled", stacklevel=3)
    return device_type == "cpu"


class autocast:
    """Inside, products, convolutions and attention convert their operands to `dtype`, and losses to float32.
    It holds for the calling thread, as a block or a decorator. No conversion is cached."""

    def __init__(
        self,
        device_type: str,
        dtype: _types.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._applies = _is_cpu("autocast", device_type, enabled)
        self._dtype = dtype or _thread.dtype
        self._enabled = enabled and self._dtype in (_types.bfloat16, _types.float16)
        if self._applies and enabled and not self._enabled:
            warnings.warn(f"autocast: {dtype} is not a half type, so it is disabled", stacklevel=2)

    def __enter__(self) -> Self:
        _thread.outer.append((_thread.dtype, _ebb.autocast_dtype()))
        if self._applies:
            _thread.dtype = self._dtype
            _ebb.set_autocast_dtype(self._dtype if self._enabled else None)
        return self

    def __exit__(self, *exception: object) -> None:
        _thread.dtype, active = _thread.outer.pop()
        _ebb.set_autocast_dtype(active)

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def inside(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            with self:
                return function(*args, **kwargs)

        return inside


def _as_now() -> autocast:
    """Brings back the present setting, for code that backward runs again."""
    return autocast("cpu", enabled=is_autocast_enabled("cpu"))


def _full_precision(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """For a function whose products autocast must leave alone."""
    return autocast("cpu", enabled=False)(function)


def _widened(x: Any) -> Any:
    return x.float() if isinstance(x, Tensor) and x.dtype in (_types.bfloat16, _types.float16) else x


def _float32_operand(x: Tensor) -> Tensor:
    """Under autocast, float32 in place of a half type."""
    return x if _ebb.autocast_dtype() is None else _widened(x)


def _in_float32(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """For a function to which autocast gives float32 in place of half types."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> _R:
        if _ebb.autocast_dtype() is None:
            return function(*args, **kwargs)
        with autocast("cpu", enabled=False):
            return function(*map(_widened, args), **{name: _widened(x) for name, x in kwargs.items()})

    return call


def _rounded(function: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    """For a function that PyTorch ends with a product, so that autocast gives its result the half type."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        y = function(*args, **kwargs)
        return y if y.is_complex() else _ebb.autocast_operand(y)

    return call


def is_autocast_available(device_type: str) -> bool:
    return device_type == "cpu"


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return device_type == "cpu" and _ebb.autocast_dtype() is not None


def get_autocast_dtype(device_type: str) -> _types.dtype:
    return _thread.dtype if device_type == "cpu" else _types.float16


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: _types.dtype | None = None
) -> Callable[..., Any]:
    """Decorates a `Function`'s forward. With `cast_inputs` it runs in that dtype, and without autocast."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def cast(x: Any) -> Any:
        is_eligible = isinstance(x, Tensor) and x.is_floating_point() and x.dtype is not _types.float64
        return x.to(cast_inputs) if is_eligible else x

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any) -> Any:
        casts = cast_inputs is not None and is_autocast_enabled(device_type)
        ctx._autocast = autocast("cpu", enabled=False) if casts else _as_now()
        with ctx._autocast:
            return fwd(ctx, *(map_leaves(args, cast) if casts else args))

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Callable[..., Any]:
    """Decorates a `Function`'s backward, so that autocast is as it was in the forward."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *gradients: Any) -> Any:
        with ctx._autocast:
            return bwd(ctx, *gradients)

    return backward


class GradScaler:
    """Multiplies the loss by a scale, and divides the gradients by it. A step whose gradients overflowed is
    skipped, and the scale shrinks; after `growth_interval` good steps it grows."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = _is_cpu("GradScaler", str(device), enabled) and enabled
        if self._enabled and not backoff_factor < 1 < growth_factor:
            raise Error("GradScaler: growth_factor must be above 1, and backoff_factor below")
        self._state: dict[str, Any] = {
            "scale": float(init_scale),
            "growth_factor": growth_factor,
            "backoff_factor": backoff_factor,
            "growth_interval": growth_interval,
            "_growth_tracker": 0,
        }
        self._overflowed: dict[int, bool] = {}  # By the id of each optimiser unscaled since `update`.
        self._stepped: set[int] = set()

    def scale(self, outputs: Tensor | Iterable[Tensor]) -> Any:
        if not self._enabled:
            return outputs
        scale = _ebb.full((), self.get_scale(), _types.float32)
        return map_leaves(outputs, lambda x: x * scale)

    def unscale_(self, optimizer: Optimizer) -> None:
        if not self._enabled:
            return
        if id(optimizer) in self._overflowed:
            raise Error("GradScaler: these gradients have been unscaled already; call update() first")
        gradients = [
            p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None
        ]
        if any(gradient.dtype is _types.float16 for gradient in gradients):
            raise ValueError("GradScaler: cannot unscale float16 gradients; keep the parameters in float32")
        inverse = 1 / self.get_scale() if self.get_scale() else float("inf")
        finite = [bool(gradient.detach().mul_(inverse).isfinite().all()) for gradient in gradients]
        self._overflowed[id(optimizer)] = not all(finite)

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise Error("GradScaler: a closure is not supported")
        if id(optimizer) in self._stepped:
            raise Error("GradScaler: this optimiser has stepped already; call update() first")
        if id(optimizer) not in self._overflowed:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        return None if self._overflowed[id(optimizer)] else optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        if not self._enabled:
            return
        state = self._state
        if new_scale is not None:
            state["scale"] = float(new_scale)
        elif not self._overflowed:
            raise Error("GradScaler: update() needs a step() or an unscale_() before it")
        elif any(self._overflowed.values()):
            state.update(scale=state["scale"] * state["backoff_factor"], _growth_tracker=0)
        else:
            state["_growth_tracker"] = (state["_growth_tracker"] + 1) % state["growth_interval"]
            grown = state["scale"] * state["growth_factor"]
            if state["_growth_tracker"] == 0 and grown <= _types.finfo(_types.float32).max:
                state["scale"] = grown
        self._overflowed, self._stepped = {}, set()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return float(self._state["scale"]) if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return float(self._state["growth_factor"])

    def get_backoff_factor(self) -> float:
        return float(self._state["backoff_factor"])

    def get_growth_interval(self) -> int:
        return int(self._state["growth_interval"])

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if self._enabled and not state_dict:
            raise Error("GradScaler: the state is empty, as a disabled scaler's is")
        if self._enabled:
            self._state = {name: state_dict[name] for name in self._state}


def _for_device(device_type: str, default: _types.dtype) -> dict[str, Any]:
    """The older spellings, such as `cuda.amp.autocast`, which imply the device."""

    class DeviceAutocast(autocast):
        def __init__(
            self, enabled: bool = True, dtype: _types.dtype = default, cache_enabled: bool = True
        ) -> None:
            super().__init__(device_type, dtype, enabled, cache_enabled)

    class DeviceScaler(GradScaler):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(device_type, *args, **options)

    return {
        "autocast": DeviceAutocast,
        "GradScaler": DeviceScaler,
        "custom_fwd": functools.partial(custom_fwd, device_type=device_type),
        "custom_bwd": functools.partial(custom_bwd, device_type=device_type),
    }


__getattr__ = parts_of(__name__, "autocast_mode", "grad_scaler")
