"""Pooling, and its inverse."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ebb import _ebb
from ebb._creation import Sizes, arange
from ebb._devices import beside
from ebb._ebb import Tensor
from ebb._layout import arranged_like, format_of
from ebb._ops.arguments import for_each_axis, require_rank
from ebb._types import Error
from ebb.amp import _float32_operand, _in_float32

_OutputSize = int | Sequence[int | None]


def _max_pool(axes: int) -> Callable[..., Any]:
    plain, with_indices = (getattr(_ebb, f"max_pool{axes}d{suffix}") for suffix in ("", "_with_indices"))

    def pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        if axes == 3 and not return_indices:
            input = _float32_operand(input)
        return (with_indices if return_indices else plain)(
            input, kernel_size, stride, padding, dilation, ceil_mode
        )

    return pool


def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    x = _float32_operand(input)
    return _ebb.avg_pool3d(x, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def _lp_pool(axes: int) -> Callable[..., Tensor]:
    def pool(
        input: Tensor,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        if norm_type == 0:
            raise Error("lp_pool: norm_type must not be zero")
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            largest: Tensor = _max_pool(axes)(input.abs() * sign, kernel_size, stride, ceil_mode=ceil_mode)
            return largest * sign
        average = avg_pool3d if axes == 3 else getattr(_ebb, f"avg_pool{axes}d")
        means: Tensor = average(input**norm_type, kernel_size, stride, 0, ceil_mode)
        # The factors cancel, but give a window of zeros a gradient of zero.
        sums = means.sign() * means.abs().relu() * math.prod(for_each_axis("lp_pool", kernel_size, axes))
        return sums ** (1 / norm_type)

    return pool


def _max_unpool(axes: int) -> Callable[..., Tensor]:
    def unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        require_rank("max_unpool", input, axes + 1, axes + 2)
        if indices.shape != input.shape:
            raise Error(f"max_unpool: the indices have shape {list(indices.shape)}, not {list(input.shape)}")
        kernel, steps, pads = (
            for_each_axis("max_unpool", each, axes) for each in (kernel_size, stride or kernel_size, padding)
        )
        usual = [
            (n - 1) * s + k - 2 * p
            for n, k, s, p in zip(input.shape[-axes:], kernel, steps, pads, strict=True)
        ]
        sizes = usual if output_size is None else output_size[-axes:]
        if any(abs(size - n) >= step for size, n, step in zip(sizes, usual, steps, strict=True)):
            raise Error(f"max_unpool: output_size {output_size} is a stride or more away from {usual}")
        blank = input.new_zeros(*input.shape[:-axes], math.prod(sizes))
        # Where windows share their largest element, each still gets its whole gradient.
        places, values = indices.flatten(-axes), input.flatten(-axes)
        flat = blank.scatter(-1, places, values.detach())
        if input.requires_grad:
            flat = flat.scatter_add(-1, places, (values - values.detach()).nan_to_num())
        y = flat.unflatten(-1, sizes)
        return y.contiguous(format_of(input)) if (axes, y.ndim) == (2, 4) else y

    return _in_float32(unpool)


def _max_over(input: Tensor, windows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """For each of the last axes, `windows` has [..., outputs, width]: the positions that outputs read."""
    axes = len(windows)
    places = _ebb.full((), 0)
    for axis, (size, window) in enumerate(zip(input.shape[-axes:], windows, strict=True)):
        lone = [[n if each == axis else 1 for each in range(axes)] for n in window.shape[-2:]]
        places = places * size + window.reshape(*window.shape[:-2], *lone[0], *lone[1])
    places = places.flatten(-axes)
    places = places.expand(*input.shape[:-axes], *places.shape[-axes - 1 :])
    values, best = input.flatten(-axes).gather(-1, places.flatten(-axes - 1)).view(places.shape).max(-1)
    return values, places.gather(-1, best[..., None])[..., 0]


def _output_size(input: Tensor, sizes: Any, axes: int) -> Any:
    """None keeps the input's size."""
    if isinstance(sizes, Sequence) and len(sizes) == axes <= input.ndim:
        return [own if size is None else size for size, own in zip(sizes, input.shape[-axes:], strict=True)]
    return sizes


def _adaptive_avg_pool(axes: int) -> Callable[..., Tensor]:
    native: Callable[..., Tensor] = getattr(_ebb, f"adaptive_avg_pool{axes}d")

    def pool(input: Tensor, output_size: _OutputSize) -> Tensor:
        return native(input, _output_size(input, output_size, axes))

    return _in_float32(pool) if axes == 3 else pool


def _adaptive_windows(size: int, outputs: int) -> Tensor:
    """A window that is narrower than the widest repeats its last position."""
    edges = _ebb.arange(0, outputs + 1)[:, None] * size
    first, last = edges[:-1] // outputs, (edges[1:] - 1) // outputs
    return _ebb.minimum(first + _ebb.arange(0, -(-size // max(outputs, 1)) + 1), last)


def _adaptive_max_pool(axes: int) -> Callable[..., Any]:
    native = getattr(_ebb, f"adaptive_max_pool{axes}d")

    def pool(input: Tensor, output_size: _OutputSize, return_indices: bool = False) -> Any:
        values = native(input, _output_size(input, output_size, axes))
        if not return_indices:
            return values
        with beside(input):
            windows = list(map(_adaptive_windows, input.shape[-axes:], values.shape[-axes:]))
        return values, arranged_like(_max_over(input.detach(), windows)[1], values)

    return _in_float32(pool) if axes == 3 else pool


def _fractional_max_pool(axes: int) -> Callable[..., Any]:
    def pool(
        input: Tensor,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        name, sizes = "fractional_max_pool", input.shape[-axes:]
        require_rank(name, input, axes + 1, axes + 2)
        if (output_size is None) == (output_ratio is None):
            raise Error(f"{name}: give either output_size or output_ratio")
        outputs = for_each_axis(name, output_ratio if output_size is None else output_size, axes)
        outputs = outputs if output_size else tuple(int(n * r) for n, r in zip(sizes, outputs, strict=True))
        x = input if input.ndim == axes + 2 else input[None]
        with beside(x):
            samples = _ebb.rand((*x.shape[:2], axes), x.dtype) if _random_samples is None else _random_samples
        offsets = samples[: len(x), :, :, None].detach().unbind(2)[:: -1 if axes == 2 else 1]
        windows = []
        for size, width, count, u in zip(
            sizes, for_each_axis(name, kernel_size, axes), outputs, offsets, strict=True
        ):
            if count + width - 1 > size:
                raise Error(f"{name}: {count} windows of {width} do not fit into {size} elements")
            step, numbers = (size - width) / max(count - 1, 1), arange(count, device=x.device)
            starts = (((numbers + u) * step).long() - (u * step).long()).where(
                numbers < count - 1, size - width
            )
            windows.append(starts[..., None] + arange(width, device=x.device))
        values, indices = (y if x is input else y[0] for y in _max_over(x, windows))
        return (values, indices) if return_indices else values

    return _in_float32(pool)


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3))
max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
fractional_max_pool2d, fractional_max_pool3d = map(_fractional_max_pool, (2, 3))
