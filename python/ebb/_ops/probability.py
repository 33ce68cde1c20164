"""The error function's relatives, and the modified Bessel functions of the first kind."""

from __future__ import annotations

import functools
import math

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._ops.analytic import analytic, either, own_precision, polynomial
from ebb._types import float32

__all__ = ["erfc", "erfinv", "i0"]

_ROOT_PI = math.sqrt(math.pi)


# A least-squares fit of exp(x^2) erfc(x) / t in t - 1/2, where t = 2 / (x + 2), good to 2e-8 for x >= 0.
_SCALED_TAIL = (
    0.510791357, 0.687160635, 0.558942949, 0.14577347, -0.172026432, -0.103792142, 0.0978700724, 0.0551348742,
    -0.0766582598, -0.0187563716, 0.0431965775,
)  # fmt: skip


def _scaled_tail(x: Tensor) -> Tensor:
    """exp(x^2) erfc(x) for x >= 0.

    That is 2x/pi times the integral of exp(-t^2) / (t^2 + x^2) over t > 0. The trapezoid rule with steps of
    a half gives it to float64's accuracy, once the effect of the poles at t = +-ix is taken off.
    """
    if x.dtype is float32:
        share = 2 / (x + 2)
        return polynomial(share - 0.5, _SCALED_TAIL) * share
    squares = x.square()
    total = 0.5 / x
    for t in (step / 2 for step in range(1, 13)):
        total = total + math.exp(-t * t) / (x + t * t / x)
    poles = _ebb.where(x < 2 * math.pi, 2 * squares.exp() / (4 * math.pi * x).expm1(), 0)
    return _ebb.where(x < 0.5, squares.exp() * (1 - x.erf()), total / math.pi - poles)


def _exp_of_square(x: Tensor, factor: float) -> Tensor:
    """exp(factor x^2), for a factor of -1, -1/2 or 1. Rounding x^2 would cost the tails two digits, so x is
    split into a rest and a part whose square is exact."""
    x = x.clamp(-40, 40)
    part = (x * 64).round() / 64
    return (part * part * factor).exp() * ((x - part) * (x + part) * factor).exp()


def _erfc(x: Tensor, factor: float = 1) -> Tensor:
    """erfc(sqrt(factor) x)"""
    scaled = x if factor == 1 else x * math.sqrt(factor)
    tail = _scaled_tail(scaled.abs()) * _exp_of_square(x, -factor)
    return _ebb.where(scaled > 0.5, tail, 1 - scaled.erf())


def erfc(input: Tensor) -> Tensor:
    slopes = [lambda x, _: (-x.square()).exp() * (-2 / _ROOT_PI)]
    return analytic("erfc", _erfc, slopes, input, precision=own_precision(input))


def ndtr(input: Tensor) -> Tensor:
    slopes = [lambda x, _: (x.square() / -2).exp() / math.sqrt(2 * math.pi)]
    return analytic("ndtr", lambda x: _erfc(-x, 0.5) / 2, slopes, input, precision=own_precision(input))


def _erfcx(x: Tensor) -> Tensor:
    return either(x < 0, lambda: _exp_of_square(x, 1) * (1 - x.erf()), lambda: _scaled_tail(x))


def erfcx(input: Tensor) -> Tensor:
    """exp(x^2) erfc(x)"""
    slopes = [lambda x, y: 2 * x * y - 2 / _ROOT_PI]
    return analytic("erfcx", _erfcx, slopes, input, precision=own_precision(input))


def _log_ndtr(x: Tensor) -> Tensor:
    scaled = _scaled_tail(x.abs() * math.sqrt(0.5)) / 2
    return _ebb.where(x < 0, scaled.log() - x * (x / 2), (-scaled * _exp_of_square(x, -0.5)).log1p())


def log_ndtr(input: Tensor) -> Tensor:
    slopes = [lambda x, _: math.sqrt(2 / math.pi) / erfcx(x * -math.sqrt(0.5))]
    return analytic("log_ndtr", _log_ndtr, slopes, input, precision=own_precision(input))


def _inverse_tail(log_tail: Tensor) -> Tensor:
    """The x >= 0 at which log(erfc(x)) is as given, by Halley's method from Winitzki's approximation."""
    log_product = log_tail + (2 - log_tail.exp()).log()
    middle = 2 / (math.pi * 0.147) + log_product / 2
    x = ((middle.square() - log_product / 0.147).sqrt() - middle).clamp(0).sqrt()
    for _ in range(2):
        scaled = _scaled_tail(x)
        hazard = 2 / _ROOT_PI / scaled
        step = (scaled.log() - x.square() - log_tail) / hazard
        x = x + step / (1 + step * (hazard / 2 - x))
    return _ebb.where(log_tail == -math.inf, math.inf, x)


# Least-squares fits of erfinv(y) / y, good to 1e-7. With w = -log(1 - y^2), the first is in w - 2.5 up to
# w = 5, the second in sqrt(w) - 3 up to w = 16, and the third in sqrt(w) - 7 as far as float32 goes.
_CENTRE = (
    1.50140942, 0.246640744, -0.00417767872, -0.00125372984, 0.000218577379, -4.38963429e-06, -3.52223649e-06,
    3.43073433e-07, 2.79895561e-08,
)  # fmt: skip
_TAIL = (
    2.83297679, 1.00167507, 0.00944582955, -0.00763922149, 0.00568201914, -0.00358746967, 0.00149885786,
    -7.6856705e-05, -0.00032122323, 0.000129998544,
)  # fmt: skip
_FAR_TAIL = (
    6.86901984, 1.00859641, -0.000513337307, 5.24847324e-06, 6.47694081e-06, -1.26205473e-06, 2.2066566e-07,
    -9.68881405e-08, 1.6929764e-08,
)  # fmt: skip


def _fitted_erfinv(y: Tensor, w: Tensor) -> Tensor:
    def tails() -> Tensor:
        root = w.sqrt()
        return either(w < 16, lambda: polynomial(root - 3, _TAIL), lambda: polynomial(root - 7, _FAR_TAIL))

    return either(w < 5, lambda: polynomial(w - 2.5, _CENTRE), tails) * y


def _erfinv(y: Tensor) -> Tensor:
    if y.dtype is float32:
        return _fitted_erfinv(y, -((1 - y) * (1 + y)).log())
    x = _inverse_tail((-y.abs()).log1p()) * y.sign()
    # The tail cannot tell small results apart, but one of Newton's steps on erf can.
    return _ebb.where(y.abs() < 0.5, x - (x.erf() - y) * x.square().exp() * (_ROOT_PI / 2), x)


def erfinv(input: Tensor) -> Tensor:
    slopes = [lambda _, y: y.square().exp() * (_ROOT_PI / 2)]
    return analytic("erfinv", _erfinv, slopes, input, precision=own_precision(input))


def _ndtri(p: Tensor) -> Tensor:
    if p.dtype is float32:
        return _fitted_erfinv(2 * p - 1, -(4 * p * (1 - p)).log()) * math.sqrt(2)
    return _inverse_tail((2 * _ebb.minimum(p, 1 - p)).log()) * (p - 0.5).sign() * math.sqrt(2)


def ndtri(input: Tensor) -> Tensor:
    """The quantiles of the standard normal distribution."""
    slopes = [lambda _, y: (y.square() / 2).exp() * math.sqrt(2 * math.pi)]
    return analytic("ndtri", _ndtri, slopes, input, precision=own_precision(input))


@functools.cache
def hankel_coefficients(order: int) -> list[float]:
    """Those of the series in 1/x that the Bessel functions of this order share for large x."""
    found = [1.0]
    for k in range(1, 24):
        found.append(found[-1] * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k))
    return found


@functools.cache
def bessel_coefficients(order: int) -> list[float]:
    """Those of the series in (x/2)^2."""
    return [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(38)]


def _scaled_bessel(order: int, x: Tensor) -> Tensor:
    """exp(-|x|) I(x)"""
    size = x.abs()

    def near() -> Tensor:
        series = polynomial(size.square() / 4, bessel_coefficients(order)) * (-size).exp()
        return series * (size / 2) if order else series

    def far() -> Tensor:
        return polynomial(-1 / size, hankel_coefficients(order)) / (2 * math.pi * size).sqrt()

    y = either(size < 18, near, far)
    return y * x.sign() if order else y


def _bessel(order: int, x: Tensor) -> Tensor:
    half = (x.abs() / 2).exp()  # The whole power would overflow before the result does.
    return _scaled_bessel(order, x) * half * half


def _ratio(y: Tensor, x: Tensor) -> Tensor:
    """I1(x) / x, scaled or not, which is a half at zero."""
    return (y / x.where(x != 0, 1)).where(x != 0, 0.5)


def i0(input: Tensor) -> Tensor:
    return analytic("i0", functools.partial(_bessel, 0), [lambda x, _: i1(x)], input)


def i1(input: Tensor) -> Tensor:
    return analytic("i1", functools.partial(_bessel, 1), [lambda x, y: i0(x) - _ratio(y, x)], input)


def i0e(input: Tensor) -> Tensor:
    return analytic("i0e", functools.partial(_scaled_bessel, 0), [lambda x, y: i1e(x) - x.sign() * y], input)


def i1e(input: Tensor) -> Tensor:
    slopes = [lambda x, y: i0e(x) - x.sign() * y - _ratio(y, x)]
    return analytic("i1e", functools.partial(_scaled_bessel, 1), slopes, input)
