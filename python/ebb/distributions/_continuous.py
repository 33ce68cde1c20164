"""Distributions with a density."""

from __future__ import annotations

import math

import ebb
from ebb import Tensor, linalg
from ebb.distributions import constraints
from ebb.distributions._base import Distribution, Number, Shape
from ebb.distributions.constraints import Constraint, positive, real
from ebb.distributions.utils import broadcast_all, lazy_property

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class _Centered(Distribution):
    """A symmetric shape that is moved by `loc` and stretched by `scale`."""

    arg_constraints = {"loc": real, "scale": positive}
    support = real
    has_rsample = True
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Number, scale: Number, validate_args: bool | None = None) -> None:
        self._init_elementwise(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def _standardized(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (value - self.loc) / self.scale

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self._uniform(sample_shape, self.loc))


class Normal(_Centered):
    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    @property
    def stddev(self) -> Tensor:
        return self.scale

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + self.scale * ebb.randn(
            self._extended_shape(sample_shape), device=self.scale.device, dtype=self.scale.dtype
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._standardized(value).square() - self.scale.log() - _LOG_ROOT_TWO_PI

    def cdf(self, value: Tensor) -> Tensor:
        return (1 + (self._standardized(value) / math.sqrt(2)).erf()) / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + _LOG_ROOT_TWO_PI)


class Laplace(_Centered):
    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardized(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardized(value)
        return 0.5 - 0.5 * z.sign() * (-z.abs()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (value - 0.5).sign() * (2 * value.minimum(1 - value)).log()

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()


class Cauchy(_Centered):
    @property
    def mean(self) -> Tensor:
        return ebb.full_like(self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        return ebb.full_like(self.loc, math.inf)

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardized(value).square().log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standardized(value).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (math.pi * (value - 0.5)).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


class StudentT(_Centered):
    arg_constraints = {"df": positive, "loc": real, "scale": positive}
    df: Tensor

    def __init__(
        self, df: Number, loc: Number = 0.0, scale: Number = 1.0, validate_args: bool | None = None
    ) -> None:
        self._init_elementwise(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc.where(self.df > 1, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2)
        return finite.where(self.df > 2, math.inf).where(self.df > 1, math.nan)

    def _log_normalizer(self) -> Tensor:
        half = self.df / 2
        return self.scale.log() + (math.pi * self.df).log() / 2 + half.lgamma() - (half + 0.5).lgamma()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        squares = Chi2(self.df, False).rsample(sample_shape)
        return self.loc + self.scale * ebb.randn_like(squares) * (squares / self.df).rsqrt()

    def log_prob(self, value: Tensor) -> Tensor:
        tail = (self._standardized(value).square() / self.df).log1p()
        return -(self.df + 1) / 2 * tail - self._log_normalizer()

    def entropy(self) -> Tensor:
        half = self.df / 2
        return self._log_normalizer() + (half + 0.5) * ((half + 0.5).digamma() - half.digamma())


class Uniform(Distribution):
    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(self, low: Number, high: Number, validate_args: bool | None = None) -> None:
        self._init_elementwise(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> dict[str, Constraint]:  # type: ignore[override]
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @property
    def support(self) -> Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.high * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self._uniform(sample_shape, self.low))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return ((self.low <= value) & (value < self.high)).to(self.low.dtype).log() - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Exponential(Distribution):
    arg_constraints = {"rate": positive}
    support = constraints.nonnegative
    has_rsample = True
    rate: Tensor

    def __init__(self, rate: Number, validate_args: bool | None = None) -> None:
        self._init_elementwise(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate.reciprocal()

    @property
    def mode(self) -> Tensor:
        return ebb.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self._uniform(sample_shape, self.rate))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self.rate.log() - self.rate * value

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -(-self.rate * value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Gamma(Distribution):
    arg_constraints = {"concentration": positive, "rate": positive}
    support = constraints.nonnegative
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Number, rate: Number, validate_args: bool | None = None) -> None:
        self._init_elementwise(validate_args, concentration=concentration, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        standard = ebb._standard_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
        return (standard / self.rate).clamp(ebb.finfo(standard.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        value, a = ebb.as_tensor(value, self.rate.dtype), self.concentration
        self._validate_sample(value)
        return a.xlogy(self.rate) + (a - 1).xlogy(value) - self.rate * value - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self.concentration.igamma(self.rate * value)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


class Chi2(Gamma):
    def __init__(self, df: Number, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration


def log_beta(concentration: Tensor) -> Tensor:
    """Of the multivariate beta function, along the last axis."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Dirichlet(Distribution):
    arg_constraints = {"concentration": constraints.independent(positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.ndim < 1:
            raise ValueError("Dirichlet: the concentration needs at least one dimension")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(0)
        return excess / excess.sum(-1, True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return ebb._sample_dirichlet(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (self.concentration - 1).xlogy(value).sum(-1) - log_beta(self.concentration)

    def _mean_of_logs(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def entropy(self) -> Tensor:
        return log_beta(self.concentration) - ((self.concentration - 1) * self._mean_of_logs()).sum(-1)


class Beta(Distribution):
    arg_constraints = {"concentration1": positive, "concentration0": positive}
    support = constraints.unit_interval
    has_rsample = True
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self, concentration1: Number, concentration0: Number, validate_args: bool | None = None
    ) -> None:
        self._dirichlet = Dirichlet(ebb.stack(broadcast_all(concentration1, concentration0), -1), False)
        self._init_elementwise(validate_args, concentration1=concentration1, concentration0=concentration0)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._dirichlet.log_prob(ebb.stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class MultivariateNormal(Distribution):
    """Takes one of the three matrices. `scale_tril` is the lower Cholesky factor of the covariance."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        given = [(name, matrix) for name, matrix in forms.items() if matrix is not None]
        if len(given) != 1 or loc.ndim < 1 or given[0][1].shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(f"MultivariateNormal: expected a vector loc, and one of {list(forms)} to fit it")
        ((name, matrix),) = given
        batch = ebb.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc: Tensor = loc.expand((*batch, -1))
        vars(self)[name] = matrix.expand((*batch, -1, -1))
        super().__init__(batch, loc.shape[-1:], validate_args)
        if scale_tril is None:  # Before it is repeated for the batch.
            factor = linalg.cholesky(matrix if precision_matrix is None else linalg.inv(matrix))
            vars(self)["scale_tril"] = factor.expand((*batch, -1, -1))

    @lazy_property
    def scale_tril(self) -> Tensor:
        factor: Tensor = linalg.cholesky(self.covariance_matrix)
        return factor

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self.scale_tril @ self.scale_tril.mT

    @lazy_property
    def precision_matrix(self) -> Tensor:
        inverse = self._whitened(ebb.eye(self.loc.shape[-1], dtype=self.loc.dtype, device=self.loc.device))
        return inverse.mT @ inverse

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale_tril.square().sum(-1)

    def _whitened(self, columns: Tensor) -> Tensor:
        solved: Tensor = linalg.solve_triangular(self.scale_tril, columns, upper=False)
        return solved

    def _half_log_determinant(self) -> Tensor:
        return self.scale_tril.diagonal(0, -2, -1).log().sum(-1)

    def _squared_distance(self, value: Tensor) -> Tensor:
        return self._whitened((value - self.loc).unsqueeze(-1)).square().sum((-2, -1))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = ebb.randn(
            (*self._extended_shape(sample_shape), 1), dtype=self.loc.dtype, device=self.loc.device
        )
        return self.loc + (self.scale_tril @ noise).squeeze(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        normalizer = self._half_log_determinant() + self.loc.shape[-1] * _LOG_ROOT_TWO_PI
        return -self._squared_distance(value) / 2 - normalizer

    def entropy(self) -> Tensor:
        return self._half_log_determinant() + self.loc.shape[-1] * (0.5 + _LOG_ROOT_TWO_PI)
