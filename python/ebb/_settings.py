"""What scripts ask and set before they start: devices, dtypes, determinism."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from ebb import _ebb, _types, amp, cuda
from ebb._devices import GPU, names_gpu
from ebb._ebb import Tensor
from ebb._types import Device, Error

__all__ = [
    "accelerator", "are_deterministic_algorithms_enabled", "compiler", "cpu", "get_default_device",
    "get_default_dtype", "get_float32_matmul_precision", "get_num_interop_threads", "mps", "profiler",
    "set_default_device", "set_default_dtype", "set_default_tensor_type", "set_float32_matmul_precision",
    "set_num_interop_threads", "use_deterministic_algorithms", "version", "xpu",
]  # fmt: skip

# What a script has asked for, and may ask about. None of it can change a result here.
_requested: dict[str, Any] = {"deterministic": False, "precision": "highest", "interop_threads": 1}


def get_default_dtype() -> _types.dtype:
    return _types.default_dtype()


def set_default_dtype(d: _types.dtype) -> None:
    """The dtype of Python's floats, of new tensors and of new layers."""
    if not isinstance(d, _types.dtype) or not d.is_floating_point:
        raise TypeError(f"set_default_dtype: expected a floating dtype, found {d!r}")
    _ebb.set_default_float(d)
    _types.default_float = d


def set_default_tensor_type(t: Callable[[], Tensor] | str) -> None:
    """Takes a constructor such as `DoubleTensor`, or its name."""
    names = {"torch.FloatTensor": _types.float32, "torch.DoubleTensor": _types.float64}
    if isinstance(t, str) and t not in names:
        raise Error(f"set_default_tensor_type: {t!r} is not supported; expected one of {list(names)}")
    set_default_dtype(names[t] if isinstance(t, str) else t().dtype)


def get_default_device() -> _types.device:
    return GPU if _ebb.creates_on_gpu() else _types.CPU


def set_default_device(device: Device) -> None:
    """Where this thread makes tensors and layers that are given no device."""
    _ebb.exchange_creation_device(names_gpu(device))


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Every algorithm is deterministic, whatever this says."""
    _requested["deterministic"] = mode


def are_deterministic_algorithms_enabled() -> bool:
    return bool(_requested["deterministic"])


def set_float32_matmul_precision(precision: str) -> None:
    """Permits products of lower precision. Ebb does not take that permission."""
    if precision not in ("highest", "high", "medium"):
        raise Error(f'set_float32_matmul_precision: {precision!r} is not "highest", "high" or "medium"')
    _requested["precision"] = precision


def get_float32_matmul_precision() -> str:
    return str(_requested["precision"])


def set_num_interop_threads(count: int) -> None:
    """Eager calls run one after another, which stays within any count."""
    if count < 1:
        raise Error(f"set_num_interop_threads: expected a positive number, found {count}")
    _requested["interop_threads"] = count


def get_num_interop_threads() -> int:
    return int(_requested["interop_threads"])


def _absent_device() -> SimpleNamespace:
    return SimpleNamespace(
        device_count=lambda: 0,
        is_available=lambda: False,
        empty_cache=lambda: None,
        manual_seed=lambda seed: None,
        manual_seed_all=lambda seed: None,
    )


class _Version:
    hip = xpu = None
    debug = False

    @property
    def cuda(self) -> str | None:
        number = _ebb.gpu_status()["runtime_version"] if cuda.is_available() else None
        return number and f"{number // 1000}.{number % 1000 // 10}"


def _unchanged(fn: Any = None, *args: Any, **options: Any) -> Any:
    """A decorator, with or without arguments, for what only a compiler would heed."""
    return fn if callable(fn) else _unchanged


@contextmanager
def _record_function(name: str, args: str | None = None) -> Iterator[None]:
    """Labels a block or a function for PyTorch's profiler, which is never running."""
    yield


profiler = SimpleNamespace(record_function=_record_function)
accelerator = SimpleNamespace(
    **{name: getattr(cuda, name) for name in (*vars(_absent_device()), "synchronize")},
    current_accelerator=lambda check_available=False: _types.device("cuda") if cuda.is_available() else None,
)
mps, xpu = _absent_device(), _absent_device()
cpu = SimpleNamespace(
    amp=SimpleNamespace(**amp._for_device("cpu", _types.bfloat16)),
    is_available=lambda: True,
    device_count=lambda: 1,
    current_device=lambda: "cpu",
    synchronize=lambda device=None: None,
)
compiler: SimpleNamespace = SimpleNamespace(
    is_compiling=lambda: False,
    is_dynamo_compiling=lambda: False,
    is_exporting=lambda: False,
    disable=_unchanged,
    allow_in_graph=_unchanged,
    reset=lambda: None,
    cudagraph_mark_step_begin=lambda: None,
)
version = _Version()
