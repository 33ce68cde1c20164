"""The gamma function and its relatives."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._ops.analytic import analytic, either, polynomial
from ebb._ops.arguments import floating, promoted_to_floating
from ebb._types import Error

__all__ = ["digamma", "igamma", "igammac", "lgamma", "mvlgamma", "polygamma"]

# B(2), B(4), ...: the coefficients of the asymptotic series, which have float64's accuracy from _LARGE on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_LARGE = 10


def _steps_up(x: Tensor) -> Iterator[Tensor]:
    """x, x + 1, ... The recurrences take them from x to x + _LARGE."""
    return (x + step for step in range(_LARGE))


def _half_turns(x: Tensor) -> Tensor:
    """pi x, less a whole number of half turns. That is exact at the poles, which pi x alone would miss."""
    return (x - x.round()) * math.pi


def _lgamma(x: Tensor) -> Tensor:
    is_reflected = x < 0
    z = _ebb.where(is_reflected, 1 - x, x)
    is_small = z < _LARGE
    large = _ebb.where(is_small, z + _LARGE, z)
    inverse = large.reciprocal()
    series = polynomial(inverse * inverse, [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)])
    stirling = (large - 0.5) * (large.log() - 1) + (math.log(2 * math.pi) - 1) / 2 + series * inverse
    right = either(
        is_small, lambda: stirling - functools.reduce(_ebb.mul, _steps_up(z)).log(), lambda: stirling
    )
    y = either(
        is_reflected, lambda: math.log(math.pi) - _half_turns(x).sin().abs().log() - right, lambda: right
    )
    return _ebb.where(x.isinf(), math.inf, _ebb.where((x == 1) | (x == 2), 0, y))


def lgamma(input: Tensor) -> Tensor:
    return analytic("lgamma", _lgamma, [lambda x, _: digamma(x)], input)


def mvlgamma(input: Tensor, p: int) -> Tensor:
    if p < 1:
        raise Error(f"mvlgamma: p is {p}; expected one or more")
    x = floating(input)
    terms = lgamma(x[..., None] - _ebb.arange(0, p, 1, x.dtype) / 2)
    return terms.sum(-1) + p * (p - 1) / 4 * math.log(math.pi)


def _digamma(x: Tensor) -> Tensor:
    is_reflected = x < 0
    z = _ebb.where(is_reflected, 1 - x, x)
    large = z + _LARGE
    inverse = large.reciprocal()
    series = polynomial(inverse * inverse, [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))])
    y = large.log() - inverse / 2 - series - sum(each.reciprocal() for each in _steps_up(z))

    def reflected() -> Tensor:
        return (y - math.pi / _half_turns(x).tan()).where(x != x.round(), math.nan)

    return _ebb.where(x == 0, -1 / x, either(is_reflected, reflected, lambda: y))


def digamma(input: Tensor) -> Tensor:
    return analytic("digamma", _digamma, [lambda x, _: polygamma(1, x)], input)


def _inverse_power(x: Tensor, s: Tensor | int) -> Tensor:
    """x^-s. A few products are much quicker than `pow`."""
    return functools.reduce(_ebb.mul, [x.reciprocal()] * s) if isinstance(s, int) and s < 10 else x**-s


def _zeta(s: Tensor | int, q: Tensor) -> Tensor:
    """The sum of (q + k)^-s over k, for q >= 0: some terms, and the rest by the Euler-Maclaurin formula."""
    large = q + _LARGE
    tail, factor, shrink = large / (s - 1) + 0.5, s / (2 * large), _inverse_power(large, 2)
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        tail = tail + bernoulli * factor
        factor = factor * shrink * ((s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2)))
    rest = _ebb.where(large.isinf(), 0, tail * _inverse_power(large, s))
    return sum((_inverse_power(each, s) for each in _steps_up(q)), rest)


def _zeta_at_any_offset(s: Tensor | int, q: Tensor) -> Tensor:
    def left() -> Tensor:
        """The terms that are left of zero mirror those between two points right of it."""
        first = q - q.floor()
        mirrored = (1 - 2 * (s % 2)) * (_zeta(s, 1 - first) - _zeta(s, (1 - q).clamp(0)))
        total = _zeta(s, first) + mirrored
        return (total if isinstance(s, int) else total.where(s == s.round(), math.nan)).where(
            first != 0, math.inf
        )

    return either(q <= 0, left, lambda: _zeta(s, q.clamp(0)))


def _zeta_anywhere(s: Tensor, q: Tensor) -> Tensor:
    return _ebb.where(s == 1, math.inf, _ebb.where(s < 1, math.nan, _zeta_at_any_offset(s, q)))


def zeta(input: Tensor | float, other: Tensor | float) -> Tensor:
    """Hurwitz's zeta function."""
    slopes = [None, lambda s, q, _: -s * zeta(s + 1, q)]
    return analytic("zeta", _zeta_anywhere, slopes, *promoted_to_floating(input, other))


def polygamma(n: int, input: Tensor) -> Tensor:
    if n < 0:
        raise Error(f"polygamma: n is {n}; expected zero or more")
    if n == 0:
        return digamma(input)
    factor, slopes = float((-1) ** (n + 1) * math.factorial(n)), [lambda x, _: polygamma(n + 1, x)]
    return analytic("polygamma", lambda x: _zeta_at_any_offset(n + 1, x) * factor, slopes, input)


def _incomplete(a: Tensor, x: Tensor, upper: bool) -> Tensor:
    """Below x = a + 1, the series of the lower function. Above, the continued fraction of the upper one."""
    is_regular = (a > 0) & (x > 0) & a.isfinite() & x.isfinite()
    by_series = x < a + 1
    shape = a.where(is_regular, 1)
    low, high = x.where(is_regular & by_series, 0), x.where(is_regular & ~by_series, 100 * (shape + 1))
    # Both converge slowest near x = a, where the terms fall like exp(-n^2 / 2a).
    terms = 90 + int(9 * math.sqrt(float(shape.max()))) if shape.numel() else 0
    if terms > 100_000:
        raise Error("igamma: the first operand is over 1e8, which is not supported")
    series, fraction = _ebb.full_like(low, 1), _ebb.full_like(high, 0)
    for n in range(terms, 0, -1):
        series = series * low / (shape + n) + 1
        fraction = n * (n - shape) / (high + (2 * n + 1) - shape - fraction)
    scale = (shape * x.log() - x - _lgamma(shape)).exp()
    part = scale * _ebb.where(by_series, series / shape, 1 / (high + 1 - shape - fraction))
    y = _ebb.where(by_series == upper, 1 - part, part)
    is_undefined = ~((a >= 0) & (x >= 0)) | ((a == x) & ~is_regular)
    limit = ((x > a) != upper).to(y.dtype)
    return _ebb.where(is_undefined, math.nan, y.where(is_regular, limit))


def gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return ((a - 1).xlogy(x) - x - lgamma(a)).exp()


def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The regularised lower incomplete gamma function."""
    slopes = [None, lambda a, x, _: gamma_density(a, x)]
    return analytic(
        "igamma", lambda a, x: _incomplete(a, x, False), slopes, *promoted_to_floating(input, other)
    )


def igammac(input: Tensor, other: Tensor) -> Tensor:
    """The regularised upper incomplete gamma function."""
    slopes = [None, lambda a, x, _: -gamma_density(a, x)]
    return analytic(
        "igammac", lambda a, x: _incomplete(a, x, True), slopes, *promoted_to_floating(input, other)
    )
