"""Methods that convert a tensor: to another dtype or device, to an array, or to Python's values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from ebb import _creation, _ebb, _layout, _types
from ebb._devices import gpu_named, moved
from ebb._ebb import Tensor
from ebb._methods.registry import attach, method
from ebb._types import Device, Error, dtype
from ebb._types import memory_format as Format

_CONVERSIONS = {
    "bool": _types.bool_, "byte": _types.uint8, "char": _types.int8, "short": _types.int16,
    "int": _types.int32, "long": _types.int64, "half": _types.float16, "bfloat16": _types.bfloat16,
    "float": _types.float32, "double": _types.float64, "cfloat": _types.complex64,
    "cdouble": _types.complex128,
}  # fmt: skip


def _conversion(dtype: dtype) -> Callable[..., Tensor]:
    def call(self: Tensor, *, memory_format: Format | None = None) -> Tensor:
        return _layout.convert(self, dtype, memory_format)

    return call


for _name, _dtype in _CONVERSIONS.items():
    attach(_name, _conversion(_dtype))


@method
def to(
    self: Tensor,
    *targets: Tensor | dtype | Device | bool,
    dtype: dtype | None = None,
    device: Device = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Format | None = None,
) -> Tensor:
    """Takes a dtype, a device or another tensor. It always blocks until the source has been read."""
    if targets and isinstance(targets[-1], bool):  # `non_blocking`, and then `copy`, by position.
        flags = [each for each in targets if isinstance(each, bool)]
        targets, copy = targets[: -len(flags)], copy or flags[1:] == [True]
    for target in (*targets, dtype, device):
        if isinstance(target, _types.dtype):
            dtype = target
        elif isinstance(target, Tensor):
            dtype, device = target.dtype, target.device
        elif target in _types.PYTHON_TYPES:
            dtype = _types.PYTHON_TYPES[target]
        elif target is not None:
            device = target
    if device is not None and (there := moved(self, device)) is not self:
        self, copy = there, False
    return _layout.convert(self, dtype or self.dtype, memory_format, copy)


@method
def tensor_type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """Converts to a dtype, to a class such as `LongTensor`, or to its name. With none, gives that name."""
    if dtype is None:
        return f"{_types.printed_package}{'.cuda' * self.is_cuda}.{_creation.LEGACY_NAMES[self.dtype]}"
    if isinstance(dtype, str):
        package, _, name = dtype.rpartition(".")
        if package.endswith(".cuda"):
            return self.type(f"{package.removesuffix('.cuda')}.{name}").cuda()
        if package not in ("ebb", "torch") or name not in _creation.LEGACY_NAMES.values():
            raise Error(f"type: {dtype!r} is not supported")
        dtype = getattr(_creation, name)
    return self.to("cpu", dtype().dtype) if callable(dtype) else self.to(dtype)


@method
def type_as(self: Tensor, other: Tensor) -> Tensor:
    return _layout.convert(
        moved(self, other.device) if self.is_cuda != other.is_cuda else self, other.dtype, None
    )


@method
def cpu(self: Tensor) -> Tensor:
    return self.to("cpu") if self.is_cuda else self


@method
def cuda(self: Tensor, device: Device = None, non_blocking: bool = False) -> Tensor:
    return self.to(gpu_named(device))


@method
def numpy(self: Tensor, *, force: bool = False) -> NDArray[Any]:
    """An array that shares the tensor's memory. With `force`, a tensor on the GPU is copied."""
    if self.requires_grad and _ebb.is_grad_enabled() and not force:
        raise Error("numpy: the tensor requires grad; use tensor.detach().numpy()")
    array: NDArray[Any] = _ebb.to_array(_ebb.to_cpu(self.detach()) if force else self)
    return array


@method
def tolist(self: Tensor) -> Any:
    x = _ebb.to_cpu(self.detach())
    return _ebb.to_array(x.float() if x.dtype is _types.bfloat16 else x).tolist()


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
    array = self.numpy()
    return array.astype(dtype or array.dtype, copy=bool(copy))


@method
def __dlpack__(self: Tensor, **options: Any) -> Any:
    if self.requires_grad:
        raise BufferError("DLPack: the tensor requires grad; export tensor.detach()")
    if copy := options.pop("copy", None):
        self = self.clone()
    if self.is_cuda and options.get("dl_device") == (_creation.DLPACK_CPU, 0) and copy is not False:
        self = self.cpu()
    elif self.is_cuda:
        _ebb.wait_for_gpu()  # After that, the borrower may read it on any stream.
    return _ebb.dlpack_exporter(self).__dlpack__(**options)


@method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    return _creation.DLPACK_CUDA if self.is_cuda else _creation.DLPACK_CPU, 0


@method
def __format__(self: Tensor, spec: str) -> str:
    return format(self.item() if self.ndim == 0 and _ebb.has_data(self) else repr(self), spec)
