"""Elementwise functions whose value takes many steps, but whose derivative is known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._layout import arranged_like
from ebb._ops.arguments import floating
from ebb._ops.shapes import broadcast_shapes
from ebb._types import Error, dtype, float32, float64
from ebb.autograd import Function

Slope = Callable[..., Tensor]

_BLOCK = 1 << 15


class _Analytic(Function):
    @staticmethod
    def forward(
        ctx: Any, name: str, compute: Slope, slopes: Sequence[Slope | None], *inputs: Tensor
    ) -> Tensor:
        y = compute(*inputs)
        y = arranged_like(y, inputs[0]) if y.shape == inputs[0].shape else y
        ctx.name, ctx.slopes = name, slopes
        ctx.save_for_backward(*inputs, y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        found: list[Tensor | None] = [None] * 3
        for x, slope, needed in zip(ctx.saved_tensors, ctx.slopes, ctx.needs_input_grad[3:], strict=False):
            if needed and slope is None:
                raise Error(f"{ctx.name}: there is no derivative by operand {len(found) - 2}")
            found.append(_ebb.sum_to_size(gradient * slope(*ctx.saved_tensors), x.shape) if needed else None)
        return tuple(found)


@cache
def _named(name: str) -> type[Function]:
    """Errors and `grad_fn` show the class's name."""
    return type(name, (_Analytic,), {})


def _in_blocks(compute: Slope, precision: dtype, *inputs: Tensor) -> Tensor:
    """A block at a time, so that the many temporaries stay small and in the cache."""
    shape = broadcast_shapes(*(x.shape for x in inputs))
    if not all(map(_ebb.has_layout, inputs)) or shape.numel() <= _BLOCK:
        return compute(*(x.to(precision) for x in inputs)).to(inputs[0].dtype)
    blocks = zip(*(x.expand(shape).flatten().split(_BLOCK) for x in inputs), strict=True)
    return _ebb.cat([_in_blocks(compute, precision, *block) for block in blocks]).view(shape)


def analytic(
    name: str, compute: Slope, slopes: Sequence[Slope | None], *inputs: Tensor, precision: dtype = float64
) -> Tensor:
    """`compute` works in `precision`, unseen by autograd. Each slope takes the inputs and then the result."""
    if any(x.dtype.is_complex for x in inputs):
        raise Error(f"{name} is not supported for complex tensors")
    result: Tensor = _named(name).apply(
        name, partial(_in_blocks, compute, precision), slopes, *map(floating, inputs)
    )
    return result


def own_precision(x: Tensor) -> dtype:
    """For a function that has a shorter form in float32."""
    return float64 if floating(x).dtype is float64 else float32


def either(condition: Tensor, chosen: Callable[[], Tensor], otherwise: Callable[[], Tensor]) -> Tensor:
    """`where`, without computing a branch that no element takes. Both have the result's shape."""
    if _ebb.has_layout(condition) and not _ebb.is_batched(condition):
        if condition.all():
            return chosen()
        if not condition.any():
            return otherwise()
    return _ebb.where(condition, chosen(), otherwise())


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]
