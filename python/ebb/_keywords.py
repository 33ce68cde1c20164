"""What PyTorch's functions accept beyond their own signatures: `out=`, NumPy's keywords, complex operands.

A public function is wrapped in an adapter, which comes here only if the function refuses a call.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._lazy import complex_package
from ebb._ops.elementwise import can_cast
from ebb._trees import leaves
from ebb._types import PYTHON_TYPES, Error, dtype, strided

_SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "self": "input"}
# Keywords that every function which makes a tensor takes, and the one value of each that Ebb has.
_FIXED = {"layout": strided, "pin_memory": False}
# An older form of these gives that keyword's number second, as in `x.add_(0.1, y)`.
FACTORS = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}


def adapted(function: Callable[..., Any], module: str, name: str) -> Any:
    adapter = _ebb.adapter(function)
    vars(adapter).update(
        fallback=_fall_back,
        __wrapped__=function,
        __module__=module,
        __name__=name,
        __qualname__=name,
        __doc__=function.__doc__ if hasattr(function, "__code__") else None,
    )
    return adapter


def adapt_all(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Replaces the functions among those names of a module."""
    for name in names:
        if callable(value := namespace[name]) and not isinstance(value, type):
            namespace[name] = adapted(value, namespace["__name__"], name)


def is_complex(value: object) -> bool:
    if isinstance(value, tuple | list):
        return any(map(is_complex, value))
    kind = getattr(value, "dtype", value)
    return isinstance(value, complex | np.complexfloating) or (isinstance(kind, dtype) and kind.is_complex)


def _starts_with_factor(args: list[Any]) -> bool:
    return len(args) > 2 and isinstance(args[1], int | float) and isinstance(args[2], Tensor)


def _fall_back(adapter: Any, refusal: TypeError | None, args: list[Any], kwargs: dict[str, Any]) -> Any:
    name = adapter.__name__
    if "out" in kwargs:
        out = kwargs.pop("out")
        return adapter(*args, **kwargs) if out is None else _call_into(out, adapter, args, kwargs)
    for keyword, only in _FIXED.items():
        if keyword in kwargs:
            if (value := kwargs.pop(keyword)) not in (None, only):
                raise Error(f"{name}: {keyword}={value} is not supported")
            return adapter(*args, **kwargs)
    for synonym, keyword in _SYNONYMS.items():
        if synonym in kwargs and keyword not in kwargs:
            kwargs[keyword] = kwargs.pop(synonym)
            return adapter(*args, **kwargs)
    if isinstance(kind := kwargs.get("dtype"), type) and kind in PYTHON_TYPES:
        return adapter(*args, **kwargs | {"dtype": PYTHON_TYPES[kind]})
    if (keyword := FACTORS.get(name.rstrip("_"), "")) and _starts_with_factor(args) and keyword not in kwargs:
        return adapter(args[0], *args[2:], **kwargs, **{keyword: args[1]})
    if is_complex([*args, *kwargs.values()]):
        return complex_package().call(adapter, args, kwargs)
    if name == "matmul" and len(args) == 2 and any(getattr(x, "is_sparse", False) for x in args):
        return args[0] @ args[1]
    raise refusal or TypeError(name)


def _call_into(out: Any, adapter: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    name, is_one = adapter.__name__, isinstance(out, Tensor)
    if is_one and "dtype" not in kwargs and name in _TAKE_DTYPE_FROM_OUT:
        kwargs["dtype"] = out.dtype
    found = adapter(*args, **kwargs)
    is_several = not is_one and isinstance(found, tuple) and len(found) == len(out)
    pairs = list(zip(out, found, strict=True)) if is_several else [(out, found)]
    for target, result in pairs:
        if not (isinstance(target, Tensor) and isinstance(result, Tensor)):
            raise TypeError(f"{name}: out must have one tensor for each that the function gives")
        if (target.requires_grad or result.requires_grad) and _ebb.is_grad_enabled():
            raise Error(f"{name}: out= records no gradients, but an argument requires grad")
        if result.device != target.device and any(isinstance(x, Tensor) for x in leaves(args)):
            raise Error(
                f"{name}: expected tensors on one device, found {result.device} and out on {target.device}"
            )
        if result.dtype is not target.dtype and not can_cast(result.dtype, target.dtype):
            raise Error(f"{name}: the result is {result.dtype}, which out, of {target.dtype}, cannot hold")
    for target, result in pairs:
        (target if target.shape == result.shape else target.resize_(result.shape)).copy_(result)
    return out if is_one else getattr(type(found), "_make", tuple)(out)


_TAKE_DTYPE_FROM_OUT = {
    "arange", "cumprod", "cumsum", "empty", "eye", "full", "linspace", "logspace", "mean", "nanmean",
    "nansum", "ones", "prod", "rand", "randint", "randn", "randperm", "sum", "zeros",
}  # fmt: skip
