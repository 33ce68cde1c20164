"""What scripts ask about the GPU. Without one, the counts are zero, and what needs one raises."""

from functools import cache
from types import SimpleNamespace
from typing import Any

from ebb import _ebb
from ebb._devices import gpu_named
from ebb._types import OutOfMemoryError, float16
from ebb.amp import _for_device

__all__ = [
    "OutOfMemoryError", "amp", "current_device", "device_count", "empty_cache", "get_device_capability",
    "get_device_name", "get_device_properties", "get_rng_state_all", "is_available", "is_bf16_supported",
    "is_initialized", "manual_seed", "manual_seed_all", "max_memory_allocated", "max_memory_reserved",
    "mem_get_info", "memory_allocated", "memory_reserved", "reset_peak_memory_stats", "set_device",
    "synchronize",
]  # fmt: skip

amp = SimpleNamespace(**_for_device("cuda", float16))


def _status(device: object) -> dict[str, Any]:
    gpu_named(device)
    return _ebb.gpu_status()


def _count(name: str, device: object) -> int:
    return int(_status(device)[name]) if is_available() else 0


@cache
def _is_available() -> bool:
    return _ebb.is_gpu_available()


def is_available() -> bool:
    return _is_available()


def is_initialized() -> bool:
    return _ebb.is_gpu_in_use()


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return is_available()


def device_count() -> int:
    """A process uses one GPU at most."""
    return int(is_available())


def current_device() -> int:
    _status(None)
    return 0


def set_device(device: object) -> None:
    """A negative number chooses no device."""
    if not (isinstance(device, int) and device < 0):
        _status(device)


def synchronize(device: object = None) -> None:
    """Waits for all queued work, and raises if some of this thread's has met bad input."""
    gpu_named(device)
    _ebb.wait_for_gpu()


def get_device_name(device: object = None) -> str:
    return str(_status(device)["name"])


def get_device_capability(device: object = None) -> tuple[int, int]:
    status = _status(device)
    return status["major"], status["minor"]


def get_device_properties(device: object = None) -> SimpleNamespace:
    status = _status(device)
    return SimpleNamespace(
        **{key: status[key] for key in ("name", "major", "minor")},
        total_memory=status["total_bytes"],
        multi_processor_count=status["processors"],
    )


def mem_get_info(device: object = None) -> tuple[int, int]:
    """The device's free bytes, and all its bytes."""
    status = _status(device)
    return status["free_bytes"], status["total_bytes"]


def memory_allocated(device: object = None) -> int:
    return _count("allocated_bytes", device)


def max_memory_allocated(device: object = None) -> int:
    return _count("peak_bytes", device)


def memory_reserved(device: object = None) -> int:
    return _count("reserved_bytes", device)


def max_memory_reserved(device: object = None) -> int:
    return _count("peak_reserved_bytes", device)


def reset_peak_memory_stats(device: object = None) -> None:
    gpu_named(device)
    _ebb.reset_gpu_peak()


def empty_cache() -> None:
    if is_initialized():
        _ebb.release_memory()


def manual_seed_all(seed: int) -> None:
    """The GPU draws from the same generator as the CPU, so if there is one, this seeds both."""
    if is_available():
        _ebb.manual_seed(int(seed) % 2**64)


manual_seed = manual_seed_all


def get_rng_state_all() -> list[Any]:
    """Empty, since the GPU has no generator of its own."""
    return []
