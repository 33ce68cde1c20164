"""Comparing tensors in tests."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import ebb
from ebb._types import bfloat16, float16, float32, float64

__all__ = ["assert_close"]

# PyTorch's relative and absolute tolerances. Other dtypes must be equal.
_TOLERANCES = {
    float16: (1e-3, 1e-5),
    bfloat16: (1.6e-2, 1e-5),
    float32: (1.3e-6, 1e-5),
    float64: (1e-7, 1e-7),
}


def _pairs(actual: Any, expected: Any) -> list[tuple[ebb.Tensor, ebb.Tensor]]:
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() != expected.keys():
            raise AssertionError(f"the keys differ: {list(actual)} and {list(expected)}")
        return _pairs([actual[key] for key in expected], list(expected.values()))
    if isinstance(actual, Sequence) and isinstance(expected, Sequence) and not isinstance(actual, str):
        if len(actual) != len(expected):
            raise AssertionError(f"the lengths differ: {len(actual)} and {len(expected)}")
        return [pair for items in zip(actual, expected, strict=True) for pair in _pairs(*items)]
    first, second = (ebb.as_tensor(x, float64 if type(x) is float else None) for x in (actual, expected))
    return [(first.detach(), second.detach())]


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_stride: bool = False,
    msg: str | None = None,
) -> None:
    """Takes tensors, arrays or numbers, nested in sequences and dicts."""
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    for a, b in _pairs(actual, expected):
        if check_device and a.device != b.device:
            raise AssertionError(msg or f"the devices differ: {a.device} and {b.device}")
        b = b.to(a.device)
        traits = [(x.shape, check_dtype and x.dtype, check_stride and x.stride()) for x in (a, b)]
        if traits[0] != traits[1]:
            raise AssertionError(msg or f"the shapes, dtypes or strides differ: {traits[0]} and {traits[1]}")
        default = max(_TOLERANCES.get(x.dtype.to_real(), (0, 0)) for x in (a, b))
        relative, absolute = default if rtol is None or atol is None else (rtol, atol)
        wide = ebb.promote_types(a.dtype, b.dtype)
        far = ~a.to(wide).isclose(b.to(wide), relative, absolute, equal_nan)
        if far.any():
            raise AssertionError(
                msg or f"{int(far.sum())} of {far.numel()} elements differ: {a[far]} and {b[far]}"
            )
