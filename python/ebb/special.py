"""Special functions. Most are computed in float64, and rounded to the input's dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from ebb import _ebb
from ebb._ebb import Tensor, erf, exp2, expm1, log1p, logsumexp
from ebb._ebb import sigmoid as expit
from ebb._keywords import adapt_all
from ebb._ops.analytic import analytic, either, polynomial
from ebb._ops.arguments import floating, promoted_to_floating
from ebb._ops.elementwise import logit, round, sinc, xlogy
from ebb._ops.gamma import digamma, polygamma, zeta
from ebb._ops.gamma import igamma as gammainc
from ebb._ops.gamma import igammac as gammaincc
from ebb._ops.gamma import lgamma as gammaln
from ebb._ops.gamma import mvlgamma as multigammaln
from ebb._ops.probability import (
    bessel_coefficients,
    erfc,
    erfcx,
    erfinv,
    hankel_coefficients,
    i0,
    i0e,
    i1,
    i1e,
    log_ndtr,
    ndtr,
    ndtri,
)
from ebb._ops.reductions import log_softmax, softmax

__all__ = [
    "bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "chebyshev_polynomial_t", "chebyshev_polynomial_u",
    "chebyshev_polynomial_v", "chebyshev_polynomial_w", "digamma", "entr", "erf", "erfc", "erfcx", "erfinv",
    "exp2", "expit", "expm1", "gammainc", "gammaincc", "gammaln", "hermite_polynomial_h",
    "hermite_polynomial_he", "i0", "i0e", "i1", "i1e", "laguerre_polynomial_l", "legendre_polynomial_p",
    "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp", "modified_bessel_i0", "modified_bessel_i1",
    "modified_bessel_k0", "modified_bessel_k1", "multigammaln", "ndtr", "ndtri", "polygamma", "psi", "round",
    "scaled_modified_bessel_k0", "scaled_modified_bessel_k1", "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u", "shifted_chebyshev_polynomial_v", "shifted_chebyshev_polynomial_w",
    "sinc", "softmax", "spherical_bessel_j0", "xlog1py", "xlogy", "zeta",
]  # fmt: skip

psi = digamma
modified_bessel_i0, modified_bessel_i1 = i0, i1


def entr(input: Tensor) -> Tensor:
    return analytic(
        "entr", lambda x: _ebb.where(x < 0, -math.inf, -xlogy(x, x)), [lambda x, _: -1 - x.log()], input
    )


def xlog1py(input: Tensor | float, other: Tensor | float) -> Tensor:
    x, y = promoted_to_floating(input, other)
    return x * _ebb.where((x == 0) & ((y <= -1) | y.isinf()), 0, y).log1p()


# Bessel functions of orders 0 and 1: a power series near zero, and an expansion or an integral far from it.

_FAR = 13


@functools.cache
def _logarithmic_coefficients(order: int) -> list[float]:
    """Those of the first kind, times digamma(k + 1) + digamma(k + order + 1)."""
    digammas = [sum(1 / j for j in range(1, k + 1)) - 0.5772156649015329 for k in range(40)]
    return [c * (digammas[k] + digammas[k + order]) for k, c in enumerate(bessel_coefficients(order))]


def _oscillation(order: int, x: Tensor, phase: float) -> Tensor:
    coefficients, angles = hankel_coefficients(order), x - (order / 2 + 0.25 + phase) * math.pi
    even, odd = (polynomial(-(x**-2), coefficients[start::2]) for start in (0, 1))
    return (even * angles.cos() - odd / x * angles.sin()) / (math.pi / 2 * x).sqrt()


def _series(order: int, x: Tensor, coefficients: list[float]) -> Tensor:
    total = polynomial(x.square() / -4, coefficients)
    return total * (x / 2) if order else total


def _first_kind(order: int, x: Tensor) -> Tensor:
    return either(
        x.abs() < _FAR,
        lambda: _series(order, x, bessel_coefficients(order)),
        lambda: _oscillation(order, x.abs(), 0) * x.sign() ** order,
    )


def _second_kind(order: int, x: Tensor) -> Tensor:
    def near() -> Tensor:
        first, series = (
            _series(order, x, each(order)) for each in (bessel_coefficients, _logarithmic_coefficients)
        )
        return (2 * (x / 2).log() * first - series - (2 / x if order else 0)) / math.pi

    return _ebb.where(x == 0, -math.inf, either(x < _FAR, near, lambda: _oscillation(order, x, 0.5)))


def _scaled_decay(order: int, x: Tensor) -> Tensor:
    """exp(x) K(x). From 2 on, it is the trapezoid rule on an integral that falls like exp(-u^2)."""
    series = polynomial(x.square() / 4, _logarithmic_coefficients(order)) * (x / 2) ** order / 2
    near = 1 / x + (x / 2).log() * i1(x) - series if order else series - (x / 2).log() * i0(x)
    far = 0.5 * (2 * x).rsqrt()
    for square in ((0.3 * k) ** 2 for k in range(1, 22)):
        far = far + math.exp(-square) * (1 + order * square / x) * (2 * x + square).rsqrt()
    return _ebb.where(x == 0, math.inf, _ebb.where(x < 2, near * x.exp(), 0.6 * far))


def bessel_j0(input: Tensor) -> Tensor:
    return analytic("bessel_j0", functools.partial(_first_kind, 0), [lambda x, _: -bessel_j1(x)], input)


def bessel_j1(input: Tensor) -> Tensor:
    slopes = [lambda x, y: bessel_j0(x) - (y / x).where(x != 0, 0.5)]
    return analytic("bessel_j1", functools.partial(_first_kind, 1), slopes, input)


def bessel_y0(input: Tensor) -> Tensor:
    return analytic("bessel_y0", functools.partial(_second_kind, 0), [lambda x, _: -bessel_y1(x)], input)


def bessel_y1(input: Tensor) -> Tensor:
    return analytic(
        "bessel_y1", functools.partial(_second_kind, 1), [lambda x, y: bessel_y0(x) - y / x], input
    )


def scaled_modified_bessel_k0(input: Tensor) -> Tensor:
    slopes = [lambda x, y: y - scaled_modified_bessel_k1(x)]
    return analytic("scaled_modified_bessel_k0", functools.partial(_scaled_decay, 0), slopes, input)


def scaled_modified_bessel_k1(input: Tensor) -> Tensor:
    slopes = [lambda x, y: y - scaled_modified_bessel_k0(x) - y / x]
    return analytic("scaled_modified_bessel_k1", functools.partial(_scaled_decay, 1), slopes, input)


def modified_bessel_k0(input: Tensor) -> Tensor:
    return scaled_modified_bessel_k0(input) * (-floating(input)).exp()


def modified_bessel_k1(input: Tensor) -> Tensor:
    return scaled_modified_bessel_k1(input) * (-floating(input)).exp()


def spherical_bessel_j0(input: Tensor) -> Tensor:
    x = floating(input)
    return _ebb.where(x.isinf(), 0, sinc(x.double() / math.pi)).to(x.dtype)


# Orthogonal polynomials


def _by_recurrence(
    first: Callable[[Tensor], Tensor],
    step: Callable[[Tensor, int, Tensor, Tensor], Tensor],
    shifted: bool = False,
) -> Callable[[Tensor | float, Tensor | float], Tensor]:
    """`first` is the one of degree 1. `step` takes x, a degree k, and those of degrees k and k - 1."""

    def evaluate(input: Tensor | float, n: Tensor | float) -> Tensor:
        given, degrees = promoted_to_floating(input, n)
        x, degrees = 2 * given.double() - 1 if shifted else given.double(), degrees.detach().long()
        before, current = _ebb.full_like(x, 1), first(x)
        result = _ebb.where(x.isnan() | (degrees == 0), degrees == 0, x.new_zeros(()))
        for k in range(1, int(degrees.max()) + 1 if degrees.numel() else 0):
            result = _ebb.where(degrees == k, current, result)
            before, current = current, step(x, k, current, before)
        return result.to(given.dtype)

    return evaluate


def _chebyshev(slope: int, constant: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    rules = (lambda x: slope * x + constant, lambda x, _, current, before: 2 * x * current - before)
    return _by_recurrence(*rules), _by_recurrence(*rules, shifted=True)


chebyshev_polynomial_t, shifted_chebyshev_polynomial_t = _chebyshev(1, 0)
chebyshev_polynomial_u, shifted_chebyshev_polynomial_u = _chebyshev(2, 0)
chebyshev_polynomial_v, shifted_chebyshev_polynomial_v = _chebyshev(2, -1)
chebyshev_polynomial_w, shifted_chebyshev_polynomial_w = _chebyshev(2, 1)
hermite_polynomial_h = _by_recurrence(lambda x: 2 * x, lambda x, k, p, q: 2 * (x * p - k * q))
hermite_polynomial_he = _by_recurrence(lambda x: x, lambda x, k, p, q: x * p - k * q)
laguerre_polynomial_l = _by_recurrence(
    lambda x: 1 - x, lambda x, k, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1)
)
legendre_polynomial_p = _by_recurrence(
    lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1)
)

adapt_all(globals(), __all__)
