"""Elementwise functions of complex numbers."""

from __future__ import annotations

import math
from typing import Any

from ebb import _ebb
from ebb._complex.tensor import ComplexTensor, is_complex, joined, parts, version
from ebb._ebb import Tensor
from ebb._layout import arranged_like
from ebb._ops.arguments import as_operand, axis_of
from ebb._types import default_dtype, dtype, float32, float64


def _part_type(a: Any, b: Any) -> dtype:
    kind = _ebb.result_type(a.real, b.real)
    return kind if kind is float64 else float32 if kind.is_floating_point else default_dtype()


def _operands(a: Any, b: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The parts of both, in the dtype of the result's."""
    kind = _part_type(a, b)
    p, q, r, s = (as_operand(part, kind) for x in (a, b) for part in parts(x))
    return p, q, r, s


@version
def result_type(tensor: Any, other: Any) -> dtype:
    return _part_type(tensor, other).to_complex()


@version
def promote_types(type1: dtype, type2: dtype) -> dtype:
    return _ebb.promote_types(type1.to_real(), type2.to_real()).to_complex()


@version
def add(input: Any, other: Any, *, alpha: Any = 1) -> Any:
    a, b, c, d = _operands(input, other if alpha == 1 else other * alpha)
    return joined(a + c, b + d)


@version
def sub(input: Any, other: Any, *, alpha: Any = 1) -> Any:
    a, b, c, d = _operands(input, other if alpha == 1 else other * alpha)
    return joined(a - c, b - d)


@version
def mul(input: Any, other: Any) -> Any:
    a, b, c, d = _operands(input, other)
    if not is_complex(other):
        return joined(a * c, b * c)
    if not is_complex(input):
        return joined(a * c, a * d)
    return joined(a * c - b * d, a * d + b * c)


@version
def div(input: Any, other: Any, *, rounding_mode: None = None) -> Any:
    if rounding_mode is not None:
        raise TypeError("div: complex numbers have no rounding_mode")
    a, b, c, d = _operands(input, other)
    if not is_complex(other):
        return joined(a / c, b / c)
    # Dividing by the larger part keeps the squares in range.
    scale = _ebb.maximum(c.detach().abs(), d.detach().abs())
    is_zero = scale == 0
    c, d = _ebb.where(is_zero, 1, c / scale.where(~is_zero, 1)), d / scale.where(~is_zero, 1)
    size = (c.square() + d.square()) * scale
    return joined((a * c + b * d) / size, (b * c - a * d) / size)


@version
def complex_pow(input: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float) and exponent in (1, 2, 3, -1, -2):
        power = math.prod([input] * (abs(int(exponent)) - 1), start=input.clone())
        return power if exponent > 0 else 1 / power
    a, b, c, d = _operands(input, exponent)
    is_zero = (a == 0) & (b == 0)
    power = exp(joined(c, d) * log(joined(a.where(~is_zero, 1), b)))
    return power.where(~is_zero | (c == 0), _ebb.where(c > 0, 0, c.detach() * math.nan))


@version
def addcmul(input: Any, tensor1: Any, tensor2: Any, *, value: Any = 1) -> Any:
    return input + tensor1 * tensor2 * value


@version
def addcdiv(input: Any, tensor1: Any, tensor2: Any, *, value: Any = 1) -> Any:
    return input + tensor1 / tensor2 * value


@version
def lerp(input: Any, end: Any, weight: Any) -> Any:
    return input + (end - input) * weight


@version
def square(input: Any) -> Any:
    return input * input


@version
def reciprocal(input: Any) -> Any:
    return 1 / input


@version
def complex_abs(input: Any) -> Tensor:
    sizes = _ebb.norm(input._stored.double(), 2, -1, False)  # Squares would overflow in float32.
    return arranged_like(sizes.to(input.dtype.to_real()), input.real)


@version
def angle(input: Any) -> Tensor:
    real, imag = parts(input)
    # At zero, a stand-in with the same angle keeps the gradient finite.
    is_zero = (real == 0) & (imag == 0)
    return _ebb.where(
        is_zero, _ebb.atan2(imag.detach(), real.detach()), _ebb.atan2(imag, real.where(~is_zero, 1))
    )


@version
def sgn(input: Any) -> Any:
    size = input.abs()
    return input / _ebb.where(size == 0, math.inf, size)


def polar(abs: Tensor, angle: Tensor) -> Any:
    return joined(abs * angle.cos(), abs * angle.sin())


@version
def exp(input: Any) -> Any:
    return polar(input.real.exp(), parts(input)[1])


@version
def log(input: Any) -> Any:
    return joined(input.abs().log(), angle(input))


@version
def log2(input: Any) -> Any:
    return log(input) / math.log(2)


@version
def log10(input: Any) -> Any:
    return log(input) / math.log(10)


@version
def sqrt(input: Any) -> Any:
    real, imag = parts(input)
    larger = ((input.abs() + real.abs()) / 2).sqrt()
    smaller = imag / (2 * larger.where(larger != 0, 1))
    return joined(larger.where(real >= 0, smaller.abs()), smaller.where(real >= 0, larger.copysign(imag)))


@version
def rsqrt(input: Any) -> Any:
    return 1 / sqrt(input)


@version
def sin(input: Any) -> Any:
    a, b = parts(input)
    return joined(a.sin() * b.cosh(), a.cos() * b.sinh())


@version
def cos(input: Any) -> Any:
    a, b = parts(input)
    return joined(a.cos() * b.cosh(), -a.sin() * b.sinh())


@version
def sinh(input: Any) -> Any:
    a, b = parts(input)
    return joined(a.sinh() * b.cos(), a.cosh() * b.sin())


@version
def cosh(input: Any) -> Any:
    a, b = parts(input)
    return joined(a.cosh() * b.cos(), a.sinh() * b.sin())


@version
def tanh(input: Any) -> Any:
    t, u = input.real.tanh(), parts(input)[1].tan()
    return joined(t, u) / joined(_ebb.full_like(t, 1), t * u)


@version
def tan(input: Any) -> Any:
    swapped = tanh(joined(input.imag, input.real))
    return joined(swapped.imag, swapped.real)


@version
def sigmoid(input: Any) -> Any:
    return 1 / (1 + exp(-input))


@version
def eq(input: Any, other: Any) -> Tensor:
    a, b, c, d = _operands(input, other)
    return (a == c) & (b == d)


@version
def ne(input: Any, other: Any) -> Tensor:
    return ~eq(input, other)


@version
def isnan(input: Any) -> Any:
    return input.real.isnan() | input.imag.isnan()


@version
def isinf(input: Any) -> Any:
    return input.real.isinf() | input.imag.isinf()


@version
def isfinite(input: Any) -> Any:
    return input.real.isfinite() & input.imag.isfinite()


@version
def isclose(input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    distance = (input - other).abs()
    close = (input == other) | (distance.isfinite() & (distance <= atol + rtol * other.abs()))
    return close | (input.isnan() & other.isnan()) if equal_nan else close


@version
def allclose(input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@version
def prod(input: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None or input.ndim == 0:
        return prod(input.flatten(), 0)
    x = input.movedim(axis_of("prod", dim, input), 0)
    x = ComplexTensor(x.pairs.clone()) if len(x) else x.new_ones(1, *x.shape[1:])
    while len(x) > 1:
        half = len(x) // 2
        x = ComplexTensor(_ebb.cat([(x[:half] * x[half : 2 * half]).pairs, x[2 * half :].pairs]))
    return (x.movedim(0, dim) if keepdim else x[0]).contiguous()
