"""How a tensor prints."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._types import Error, bool_, default_dtype, float64, int64

_options = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}
_PROFILES = {
    "default": dict(_options),
    "short": _options | {"precision": 2, "edgeitems": 2},
    "full": _options | {"threshold": sys.maxsize},
}
_is_scientific: bool | None = None  # By default, the range of the values decides.


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Tensors of more than `threshold` elements show only `edgeitems` at each end of each axis."""
    if profile not in (None, *_PROFILES):
        raise Error(f"set_printoptions: profile is {profile!r}; expected one of {list(_PROFILES)}")
    _options.update(_PROFILES.get(profile or "", {}))
    global _is_scientific
    _is_scientific = sci_mode
    for name, value in zip(list(_options), (precision, threshold, edgeitems, linewidth), strict=True):
        if value is not None:
            _options[name] = int(min(value, sys.maxsize))


def _edges(x: Tensor, keep: int) -> Tensor:
    """The elements that will be shown, around one stand-in for those that will not."""
    for axis, size in enumerate(x.shape):
        if size > 2 * keep + 1:
            places = [_ebb.arange(0, keep + 1), _ebb.arange(size - keep, size)]
            x = x.index_select(axis, _ebb.cat(places))
    return x


def _float_format(values: NDArray[Any]) -> Callable[[Any], str]:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    whole = bool(np.all(sizes == np.ceil(sizes)))
    wide = sizes.size > 0 and (sizes.max() > 1e8 or sizes.min() < 1e-4 or sizes.max() > 1000 * sizes.min())
    wide = wide if _is_scientific is None else _is_scientific
    spec = f".{_options['precision']}e" if wide else "#.0f" if whole else f".{_options['precision']}f"
    return lambda value: format(value, spec)


def _complex_format(values: NDArray[Any]) -> Callable[[Any], str]:
    real, imag = _float_format(values.real), _float_format(values.imag)
    return lambda value: f"{real(value.real)}{'' if np.signbit(value.imag) else '+'}{imag(value.imag)}j"


def _elements(x: Tensor) -> str:
    summarise = x.numel() > _options["threshold"]
    shown = _edges(x, _options["edgeitems"]) if summarise else x
    values = (_ebb.to(shown, float64) if x.is_floating_point() else shown).numpy(force=True)
    write = (
        _complex_format(values) if x.is_complex() else _float_format(values) if x.is_floating_point() else str
    )
    measured = values[np.isfinite(values) & (values != 0)] if x.is_floating_point() else values
    width = max((len(write(value)) for value in measured.flat), default=0)
    return np.array2string(
        values,
        max_line_width=_options["linewidth"],
        separator=", ",
        prefix="tensor(",
        formatter={"all": lambda value: write(value).rjust(width)},
        threshold=0 if summarise else sys.maxsize,
        edgeitems=_options["edgeitems"],
    )


def describe(self: Tensor) -> str:
    size = f"size={tuple(self.shape)}"
    if not _ebb.has_data(self.real):
        return f"tensor(..., {size}, dtype={self.dtype})"
    parts = [_elements(self.detach().cpu()) if self.numel() else "[]"]
    if self.is_cuda:
        parts.append(f"device='{self.device}'")
    if self.numel() == 0 and self.ndim != 1:
        parts.append(size)
    if self.dtype not in (
        (default_dtype(), default_dtype().to_complex(), int64, bool_) if self.numel() else (default_dtype(),)
    ):
        parts.append(f"dtype={self.dtype}")
    if self.grad_fn is not None:
        parts.append(f"grad_fn={self.grad_fn}")
    elif self.requires_grad:
        parts.append("requires_grad=True")
    return f"tensor({', '.join(parts)})"
