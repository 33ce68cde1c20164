"""Resizing, padding, rearranging and resampling images."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import ebb
from ebb import _ebb
from ebb._creation import Sizes
from ebb._devices import beside
from ebb._ebb import Tensor
from ebb._layout import format_of
from ebb._ops.arguments import for_each_axis, require_floating, require_one_of, require_rank, widened
from ebb._types import Error, contiguous_format
from ebb.amp import _float32_operand, _in_float32

_Scales = float | Sequence[float] | None


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: _Scales = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    scales = (
        [] if scale_factor is None else scale_factor if isinstance(scale_factor, Sequence) else [scale_factor]
    )
    if mode == "area" and input.ndim == 5:  # PyTorch pools there.
        input = _float32_operand(input)
    return _ebb.interpolate(input, size, scales, mode, align_corners, bool(recompute_scale_factor), antialias)


upsample = interpolate


def upsample_nearest(input: Tensor, size: Sizes | None = None, scale_factor: _Scales = None) -> Tensor:
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Sizes | None = None, scale_factor: _Scales = None) -> Tensor:
    return interpolate(input, size, scale_factor, "bilinear", True)


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    if input.dtype.is_complex:
        number = complex(value or 0)
        return ebb.complex(
            _ebb.pad(input.real, pad, mode, number.real), _ebb.pad(input.imag, pad, mode, number.imag)
        )
    if mode == "replicate" or (mode == "reflect" and len(pad) < 6):
        input = _float32_operand(input)
    return _ebb.pad(input, pad, mode, 0 if value is None else value)


# Rearranging. Each ends with a copy, since its reshape alone is sometimes a view.


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    factor = upscale_factor
    if input.ndim < 3 or factor < 1 or input.shape[-3] % factor**2:
        raise Error(
            f"pixel_shuffle: the channels of {list(input.shape)} do not fill {factor}x{factor} blocks"
        )
    *batch, channels, height, width = input.shape
    blocks = input.reshape(*batch, channels // factor**2, factor, factor, height, width)
    pixels = blocks.movedim((-4, -3), (-3, -1))
    image = pixels.reshape(*batch, channels // factor**2, height * factor, width * factor)
    return image.clone(memory_format=format_of(input.real))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    factor = downscale_factor
    if input.ndim < 3 or factor < 1 or input.shape[-2] % factor or input.shape[-1] % factor:
        raise Error(f"pixel_unshuffle: images of {list(input.shape)} are not {factor}x{factor} blocks")
    *batch, channels, height, width = input.shape
    pixels = input.reshape(*batch, channels, height // factor, factor, width // factor, factor)
    return pixels.movedim((-3, -1), (-4, -3)).flatten(-5, -3).clone(memory_format=format_of(input.real))


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    if input.ndim < 3 or groups < 1 or input.shape[1] % groups:
        raise Error(f"channel_shuffle: the channels of {list(input.shape)} do not make {groups} groups")
    shuffled = input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2).flatten(1, 2)
    return shuffled.clone(memory_format=format_of(input.real))


def _patches(name: str, padded: Tensor, kernel_size: Sizes, dilation: Sizes, stride: Sizes) -> Tensor:
    """A view of [..., height, width] as [..., kernel rows, kernel columns, rows, columns]."""
    kernel, gaps, steps = (for_each_axis(name, each, 2) for each in (kernel_size, dilation, stride))
    if min(*kernel, *gaps, *steps) < 1:
        raise Error(f"{name}: kernel_size, dilation and stride must be positive")
    for width, gap, step in zip(kernel, gaps, steps, strict=True):
        padded = padded.unfold(-2, (width - 1) * gap + 1, step)[..., ::gap]
    return padded.movedim((-2, -1), (-4, -3))


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Gives each window of the images a column."""
    require_rank("unfold", input, 3, 4)
    top, left = for_each_axis("unfold", padding, 2)
    patches = _patches("unfold", pad(input, (left, left, top, top)), kernel_size, dilation, stride)
    return patches.clone(memory_format=contiguous_format).flatten(-5, -3).flatten(-2)


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Adds columns such as `unfold` gives back into images."""
    require_rank("fold", input, 2, 3)
    (height, width), (top, left) = (for_each_axis("fold", each, 2) for each in (output_size, padding))
    sizes = (height + 2 * top, width + 2 * left)
    with beside(input):
        places = _patches("fold", _ebb.arange(0, math.prod(sizes)).view(sizes), kernel_size, dilation, stride)
    channels, rest = divmod(input.shape[-2], places.shape[:2].numel())
    if rest or input.shape[-1] != places.shape[2:].numel():
        raise Error(
            f"fold: {list(input.shape)} is not {list(places.shape[2:])} windows of {list(places.shape[:2])}"
        )
    batch = (*input.shape[:-2], channels)
    sums = input.new_zeros(*batch, math.prod(sizes)).index_add(
        -1, places.flatten(), input.reshape(*batch, places.numel())
    )
    return sums.unflatten(-1, sizes)[..., top : top + height, left : left + width].contiguous()


# Resampling


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    require_floating("affine_grid", theta)
    axes = len(size) - 2
    if axes not in (2, 3) or theta.shape != (size[0], axes, axes + 1):
        raise Error(f"affine_grid: theta of shape {list(theta.shape)} does not suit the size {list(size)}")
    centres = [
        (ebb.arange(n, dtype=theta.dtype, device=theta.device) * 2 + 1 - n)
        / (max(n - 1, 1) if align_corners else n)
        for n in size[2:]
    ]
    grids = ebb.meshgrid(centres)
    points = _ebb.stack([*reversed(grids), _ebb.full_like(grids[0], 1)], -1)
    return (points.flatten(0, -2) @ theta.mT).view(size[0], *size[2:], axes)


def _inside(x: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Moves coordinates that are outside the image to where the padding has them."""
    if padding_mode == "zeros":
        return x
    if padding_mode == "reflection":
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        phase = (x - low).abs() % (2 * span) if span else x * 0
        x = _ebb.where(phase < span, phase, 2 * span - phase) + low
    return _ebb.where(x > 0, _ebb.where(x < size - 1, x, size - 1), 0)


def _cubic_weights(t: Tensor) -> list[Tensor]:
    """Keys's kernel with a = -0.75, for the four pixels around a point that is t past the second."""

    def near(d: Tensor) -> Tensor:
        return (1.25 * d - 2.25) * d * d + 1

    def far(d: Tensor) -> Tensor:
        return ((-0.75 * d + 3.75) * d - 6) * d + 3

    return [far(1 + t), near(t), near(1 - t), far(2 - t)]


def _taps(
    x: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """The pixels that coordinates in [-1, 1] read along one axis, their weights, and whether they exist."""
    x = (x + 1) / 2 * (size - 1) if align_corners else ((x + 1) * size - 1) / 2
    x = x if mode == "bicubic" else _inside(x, size, padding_mode, align_corners)
    start = x.detach().round() if mode == "nearest" else x.detach().floor()
    if mode == "bicubic":
        pixels = [_inside(start + k, size, padding_mode, align_corners) for k in (-1, 0, 1, 2)]
        weights = _cubic_weights(x - start)
    elif mode == "bilinear":
        pixels, weights = [start, start + 1], [start + 1 - x, x - start]
    else:
        pixels, weights = [start], [x.nan_to_num() * 0 + 1]
    exist = [(pixel >= 0) & (pixel < size) for pixel in pixels]
    return [(p.where(e, 0).long(), w, e) for p, w, e in zip(pixels, weights, exist, strict=True)]


@_in_float32
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    require_rank("grid_sample", input, 4, 5)
    require_floating("grid_sample", input)
    require_one_of("grid_sample", "mode", mode, ("bilinear", "nearest", "bicubic"))
    require_one_of("grid_sample", "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    batch, _, *sizes = input.shape
    if grid.ndim != input.ndim or (grid.shape[0], grid.shape[-1]) != (batch, len(sizes)):
        raise Error(f"grid_sample: a grid of shape {list(grid.shape)} does not suit {list(input.shape)}")
    # Each pixel is a row of channels, so that one lookup serves them all.
    rows = widened(input).movedim(1, -1).flatten(0, -2)
    first = ebb.arange(batch, device=input.device).view(batch, *[1] * len(sizes))
    axes = zip(reversed(widened(grid).unbind(-1)), sizes, strict=True)
    total = rows.new_zeros(())
    for taps in itertools.product(*(_taps(x, n, mode, padding_mode, bool(align_corners)) for x, n in axes)):
        pixels, weights, exist = zip(*taps, strict=True)
        row = first
        for pixel, size in zip(pixels, sizes, strict=True):
            row = row * size + pixel
        found = _ebb.index_select(rows, 0, row).where(functools.reduce(operator.and_, exist)[..., None], 0)
        total = total + found * functools.reduce(operator.mul, weights)[..., None]
    return total.movedim(-1, 1).to(input.dtype).contiguous()
