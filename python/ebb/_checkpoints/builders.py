"""What stands behind each name that a checkpoint may use. Every argument may be hostile."""

from __future__ import annotations

import re
from collections import Counter, OrderedDict
from typing import Any

import numpy as np

from ebb import _ebb, _types, sparse
from ebb._ebb import Tensor
from ebb._ops.complexes import view_as_complex
from ebb._types import Error
from ebb.nn.parameter import Parameter


class StorageType:
    """The likes of `torch.FloatStorage`."""

    def __init__(self, name: str, dtype: _types.dtype) -> None:
        self.name, self.dtype = name, dtype


class Storage:
    """Memory that tensors share, and the dtype that it was saved with."""

    def __init__(self, memory: Tensor, dtype: _types.dtype) -> None:
        self.memory, self.dtype = memory, dtype

    def cpu(self) -> Storage:
        return self

    def cuda(self, device: _types.Device = None) -> Storage:
        self.memory = self.memory.cuda(device)
        return self


STORAGE_TYPES = {
    dtype: StorageType(f"torch.{name}Storage", dtype)
    for name, dtype in {
        "Bool": _types.bool_, "Byte": _types.uint8, "Char": _types.int8, "Short": _types.int16,
        "Int": _types.int32, "Long": _types.int64, "Half": _types.float16, "BFloat16": _types.bfloat16,
        "Float": _types.float32, "Double": _types.float64, "ComplexFloat": _types.complex64,
        "ComplexDouble": _types.complex128,
    }.items()
}  # fmt: skip
UNTYPED = StorageType("torch.storage.UntypedStorage", _types.uint8)
_MOST_AXES = 64


def expect(value: Any, kind: Any, what: str) -> Any:
    if not isinstance(value, kind):
        raise Error(f"the pickle has a {type(value).__name__} where {what} should be")
    return value


def _integers(values: Any) -> tuple[int, ...]:
    if len(expect(values, tuple | list, "sizes")) > _MOST_AXES:
        raise Error(f"a tensor has over {_MOST_AXES} dimensions")
    return tuple(expect(value, int, "a size") for value in values)


def set_attributes(target: Any, state: Any) -> Any:
    """`state` is a dict, or a dict and the values of slots. No entry may hide a method."""
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes and isinstance(target, Tensor) and target.is_complex():
        raise Error("attributes of a complex tensor are not supported")
    for name, value in expect(attributes or {}, dict, "attributes").items():
        if callable(getattr(type(target), expect(name, str, "a name"), None)):
            raise Error(f"the pickle replaces the method {name!r} of a {type(target).__name__}")
        vars(target)[name] = value
    for name, value in expect(slots or {}, dict, "attributes").items():
        if name not in getattr(type(target), "__slots__", ()):
            raise Error(f"the pickle sets a slot that a {type(target).__name__} does not have")
        object.__setattr__(target, name, value)
    return target


def tensor_v3(
    storage: Any,
    offset: Any,
    sizes: Any,
    strides: Any,
    requires_grad: Any,
    hooks: Any,
    dtype: Any,
    flags: Any = None,
) -> Tensor:
    byte_offset = expect(offset, int, "an offset") * expect(dtype, _types.dtype, "a dtype").itemsize
    memory = expect(storage, Storage, "a storage").memory
    if (dtype is _types.bool_) != (storage.dtype is _types.bool_):  # Only then have its bytes been checked.
        raise Error("the pickle reads a storage of numbers as bools, or the reverse")
    sizes, strides = _integers(sizes), _integers(strides)
    if dtype.is_complex:
        doubled = (*(2 * stride for stride in strides), 1)
        x = view_as_complex(_ebb.place_in(memory, dtype.to_real(), (*sizes, 2), doubled, byte_offset))
    else:
        x = _ebb.place_in(memory, dtype, sizes, strides, byte_offset)
    if expect(flags or {}, dict, "a tensor's flags").get("neg"):
        raise Error("a lazily negated tensor is not supported; save its resolve_neg()")
    x = x.conj().detach() if flags and flags.get("conj") else x
    return x.requires_grad_(expect(requires_grad, bool, "requires_grad"))


def tensor_v2(
    storage: Any,
    offset: Any,
    sizes: Any,
    strides: Any,
    requires_grad: Any = False,
    hooks: Any = None,
    flags: Any = None,
) -> Tensor:
    dtype = expect(storage, Storage, "a storage").dtype
    return tensor_v3(storage, offset, sizes, strides, requires_grad, hooks, dtype, flags)


def parameter(data: Any, requires_grad: Any, hooks: Any) -> Parameter:
    return Parameter(expect(data, Tensor, "a tensor"), expect(requires_grad, bool, "requires_grad"))


def parameter_with_state(data: Any, requires_grad: Any, hooks: Any, state: Any) -> Any:
    return set_attributes(parameter(data, requires_grad, hooks), state)


def tensor_of_class(build: Any, cls: Any, args: Any, state: Any) -> Any:
    if build is not tensor_v2 and build is not tensor_v3:
        raise Error("the pickle builds a subclass of Tensor from something other than a storage")
    x = build(*expect(args, tuple, "arguments"))
    return set_attributes(_ebb.as_subclass(x, cls).requires_grad_(x.requires_grad), state)


def layout(name: Any) -> Any:
    if expect(name, str, "a layout") != "torch.sparse_coo":
        raise Error(f"the layout {name[:40]!r} is not supported")
    return name


def sparse_tensor(layout: Any, parts: Any) -> sparse.SparseTensor:
    indices, values, sizes, *_ = expect(parts, tuple, "the parts of a sparse tensor")
    for part in (indices, values):  # Checking the indices must not take more time than reading them.
        if expect(part, Tensor, "a tensor").numel() > _ebb.memory_of(part).numel():
            raise Error("a sparse tensor has more entries than its storage")
    return sparse.sparse_coo_tensor(indices, values, _integers(sizes))


def size(values: Any) -> _types.Size:
    return _types.Size(_integers(values))


def device(kind: Any, index: Any = None) -> _types.device:
    return _types.device(expect(kind, str, "a device")[:40], expect(index, int | None, "a device's number"))


def encode(text: Any, encoding: Any) -> bytes:
    """Protocol 2 has no bytes, and spells them as text."""
    if expect(encoding, str, "an encoding") not in ("latin1", "latin-1"):
        raise Error("the pickle encodes text as something other than Latin-1")
    return bytes(expect(text, str, "text"), "latin1")


def byte_string(data: Any = b"") -> bytes:
    return bytes(expect(data, bytes, "bytes"))


def byte_array(data: Any = b"") -> bytearray:
    return bytearray(byte_string(data))


def complex_number(real: Any, imaginary: Any) -> complex:
    return complex(expect(real, float, "a number"), expect(imaginary, float, "a number"))


class UnfilledArray:
    """NumPy pickles an array as an empty one, and then its state."""

    def filled(self, state: Any) -> np.ndarray[Any, Any]:
        _, shape, dtype, is_column_major, data = expect(state, tuple, "an array's state")
        flat = np.frombuffer(byte_string(data), expect(dtype, np.dtype, "a dtype"))
        order = "F" if expect(is_column_major, bool, "an order") else "C"
        return flat.reshape(_integers(shape), order=order).astype(dtype.newbyteorder("="), order="K")  # type: ignore[call-overload, no-any-return]


def array(cls: Any, shape: Any, code: Any) -> UnfilledArray:
    return UnfilledArray()


def array_dtype(code: Any, align: Any, copy: Any) -> np.dtype[Any]:
    if not re.fullmatch(r"[biufc]\d\d?|[US][1-9]\d{0,5}", expect(code, str, "a dtype")):
        raise Error(f"an array has the dtype {code[:40]!r}, which holds neither numbers nor text")
    return np.dtype(code, copy=True)  # type: ignore[no-any-return]


def array_scalar(dtype: Any, data: Any) -> Any:
    (value,) = np.frombuffer(byte_string(data), expect(dtype, np.dtype, "a dtype"))
    return value


# What `weights_only=True` allows. Of two names for one thing, the first is written.
WEIGHTS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "builtins.bytes": byte_string,
    "builtins.bytearray": byte_array,
    "builtins.complex": complex_number,
    "_codecs.encode": encode,
    "torch.Size": size,
    "torch.device": device,
    "torch.Tensor": Tensor,
    "torch.nn.parameter.Parameter": Parameter,
    "torch._utils._rebuild_tensor_v2": tensor_v2,
    "torch._utils._rebuild_tensor": tensor_v2,
    "torch._utils._rebuild_tensor_v3": tensor_v3,
    "torch._utils._rebuild_parameter": parameter,
    "torch._utils._rebuild_parameter_with_state": parameter_with_state,
    "torch._utils._rebuild_sparse_tensor": sparse_tensor,
    "torch._tensor._rebuild_from_type_v2": tensor_of_class,
    "torch.serialization._get_layout": layout,
    **{kind.name: kind for kind in (*STORAGE_TYPES.values(), UNTYPED)},
    **{f"torch.{dtype._name}": dtype for dtype in (*_types.DTYPES, _types.complex64, _types.complex128)},
}
ARRAYS: dict[str, Any] = {
    "numpy.ndarray": UnfilledArray,
    "numpy.dtype": array_dtype,
    "numpy._core.multiarray._reconstruct": array,
    "numpy._core.multiarray.scalar": array_scalar,
}
