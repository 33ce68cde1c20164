"""Distributions of counts and of choices."""

from __future__ import annotations

import math

import ebb
from ebb import Tensor
from ebb.distributions import constraints
from ebb.distributions._base import Distribution, Number, Shape
from ebb.distributions.constraints import Constraint, nonnegative_integer, real, unit_interval
from ebb.distributions.utils import lazy_property, logits_to_probs, probs_to_logits
from ebb.nn.functional import logsigmoid, one_hot


def _one_of(owner: Distribution, probs: Number | None, logits: Number | None) -> dict[str, Number]:
    given = {name: x for name, x in (("probs", probs), ("logits", logits)) if x is not None}
    if len(given) != 1:
        raise ValueError(f"{type(owner).__name__}: give either probs or logits")
    return given


class Trials(Distribution):
    """A distribution that comes from tossing a coin, whose bias is given as `probs` or as `logits`."""

    arg_constraints = {"probs": unit_interval, "logits": real}

    def __init__(
        self, probs: Number | None = None, logits: Number | None = None, validate_args: bool | None = None
    ) -> None:
        self._init_elementwise(validate_args, **_one_of(self, probs, logits))

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, is_binary=True)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @property
    def param_shape(self) -> ebb.Size:
        return self.batch_shape

    def _log_chance(self, successes: Number, failures: Number) -> Tensor:
        """Of one sequence of tosses."""
        return successes * logsigmoid(self.logits) + failures * logsigmoid(-self.logits)


class Bernoulli(Trials):
    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.probs.expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_chance(value, 1 - value)

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(ebb.arange(2, dtype=self.probs.dtype, device=self.probs.device), expand)


class Geometric(Trials):
    """The number of failures before the first success."""

    arg_constraints = {"probs": constraints._Bounded(0.0, 1.0, "(]"), "logits": real}
    support = nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return ebb.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return (self._uniform(sample_shape, self.probs).log() / (-self.probs.detach()).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_chance(1, value)

    def entropy(self) -> Tensor:
        return -self._log_chance(1, self.mean)


class _Counted(Trials):
    arg_constraints = {"total_count": constraints.nonnegative, **Trials.arg_constraints}
    total_count: Tensor

    def __init__(
        self,
        total_count: Number = 1,
        probs: Number | None = None,
        logits: Number | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if isinstance(total_count, Tensor) and not total_count.is_floating_point():
            total_count = total_count.to(ebb.get_default_dtype())
        self._init_elementwise(validate_args, **_one_of(self, probs, logits), total_count=total_count)


class Binomial(_Counted):
    arg_constraints = {"total_count": nonnegative_integer, **Trials.arg_constraints}

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return ebb.binomial(self.total_count.expand(shape), self.probs.expand(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        failures = self.total_count - value
        orders = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return orders + self._log_chance(value, failures)


class NegativeBinomial(_Counted):
    """The number of successes before `total_count` failures."""

    support = nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        rates = ebb._standard_gamma(self.total_count.expand(self._extended_shape(sample_shape)))
        return ebb.poisson(rates * self.logits.exp())

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        total = self.total_count + value
        orders = total.lgamma() - (value + 1).lgamma() - self.total_count.lgamma()
        return orders.masked_fill(total == 0, 0) + self._log_chance(value, self.total_count)


class Poisson(Distribution):
    arg_constraints = {"rate": constraints.nonnegative}
    support = nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Number, validate_args: bool | None = None) -> None:
        self._init_elementwise(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return ebb.poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return value.xlogy(self.rate) - self.rate - (value + 1).lgamma()


class Choices(Distribution):
    """A distribution that comes from choosing among the entries of the last axis of `probs` or `logits`."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _gives_vectors = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        ((name, given),) = _one_of(self, probs, logits).items()
        if not isinstance(given, Tensor) or given.ndim < 1:
            raise ValueError(f"{type(self).__name__}: {name} must be a tensor of at least one dimension")
        vars(self)[name] = given / given.sum(-1, True) if logits is None else given.log_softmax(-1)
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], given.shape[-1:] if self._gives_vectors else (), validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    @property
    def param_shape(self) -> ebb.Size:
        return ebb.Size((*self.batch_shape, self._num_events))

    def _choose(self, sample_shape: Shape) -> Tensor:
        chosen = self.probs.reshape(-1, self._num_events).multinomial(math.prod(sample_shape), True)
        return chosen.T.reshape((*sample_shape, *self.batch_shape))

    def _entropy_of_one(self) -> Tensor:
        return -(self.probs * self.logits.clamp(ebb.finfo(self.logits.dtype).min)).sum(-1)

    def _log_chance(self, counts: Tensor) -> Tensor:
        """Of one sequence of choices. What is never chosen may be impossible."""
        return (self.logits.where(counts != 0, 0) * counts).sum(-1)


class Categorical(Choices):
    has_enumerate_support = True
    _gives_vectors = False

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self.probs.new_full(self.batch_shape, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._choose(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        index, logits = value.long().unsqueeze(-1), self.logits
        if value.shape != self.batch_shape:
            shape = ebb.broadcast_shapes(value.shape, self.batch_shape)
            index, logits = index.expand((*shape, 1)), logits.expand((*shape, self._num_events))
        return logits.gather(-1, index).squeeze(-1)

    def entropy(self) -> Tensor:
        return self._entropy_of_one()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(ebb.arange(self._num_events, device=self.probs.device), expand)


class OneHotCategorical(Choices):
    support = constraints.one_hot
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return one_hot(self.probs.argmax(-1), self._num_events).to(self.probs.dtype)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return one_hot(self._choose(sample_shape), self._num_events).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_chance(one_hot(value.argmax(-1), self._num_events))

    def entropy(self) -> Tensor:
        return self._entropy_of_one()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(
            ebb.eye(self._num_events, dtype=self.probs.dtype, device=self.probs.device), expand
        )


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A sample has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(Choices):
    support = constraints.independent(constraints.nonnegative, 1)

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        chosen = self._choose((self.total_count, *sample_shape)).movedim(0, -1)
        return self.probs.new_zeros(self._extended_shape(sample_shape)).scatter(-1, chosen, 1, reduce="add")

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (value.sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1) + self._log_chance(value)
