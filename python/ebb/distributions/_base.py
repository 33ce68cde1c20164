"""What every distribution has."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

import ebb
from ebb import Size, Tensor
from ebb.distributions.constraints import Constraint
from ebb.distributions.utils import broadcast_all, lazy_property

Shape = Sequence[int]
Number = Tensor | float


class Distribution:
    """A batch of distributions. A sample has the shape `sample_shape + batch_shape + event_shape`."""

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Mapping[str, Constraint] = {}
    _validate_args = True

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            is_derived = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
            if not is_derived:
                self._require_within(constraint, getattr(self, name), f"parameter {name}")

    def _init_elementwise(self, validate_args: bool | None, **parameters: Number) -> None:
        """For a distribution of numbers, whose parameters broadcast to its batch."""
        tensors = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, tensors, strict=True))
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = value

    def _require_within(self, constraint: Constraint, value: Tensor, what: str) -> None:
        if not constraint.check(value.detach()).all():
            raise ValueError(
                f"{type(self).__name__}: expected the {what} to lie in {constraint}, found {value}"
            )

    def _validate_sample(self, value: Tensor) -> None:
        if not self._validate_args:
            return
        expected = self._batch_shape + self._event_shape
        if not isinstance(value, Tensor):
            raise ValueError(f"{type(self).__name__}: expected a tensor, found a {type(value).__name__}")
        pairs = zip(reversed(value.shape), reversed(expected), strict=False)
        event = value.shape[value.ndim - len(self._event_shape) :]
        if event != self._event_shape or any(a != b and 1 not in (a, b) for a, b in pairs):
            raise ValueError(
                f"{type(self).__name__}: the shape {list(value.shape)} does not fit {list(expected)}"
            )
        if (support := getattr(self, "support", None)) is not None:
            self._require_within(support, value, "value")

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _lacks(self, name: str) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} has no {name}")

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def expand(self, batch_shape: Shape) -> Self:
        """The same distributions, repeated to fill a larger batch."""
        twin, rank = copy.copy(self), len(self._batch_shape)
        for name, value in vars(self).items():
            if isinstance(value, Tensor) and name != "temperature":
                vars(twin)[name] = value.expand((*batch_shape, *value.shape[rank:]))
            elif isinstance(value, Distribution):
                vars(twin)[name] = value.expand((*batch_shape, *value.batch_shape[rank:]))
        twin._batch_shape = Size(batch_shape)
        return twin

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with ebb.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """A sample through which gradients reach the parameters."""
        self._lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        self._lacks("entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        """`values` has one event in each row."""
        listed = values.view(len(values), *[1] * len(self._batch_shape), *self._event_shape)
        return listed.expand(self._extended_shape([len(values)])) if expand else listed

    def _uniform(self, sample_shape: Shape, like: Tensor) -> Tensor:
        """Numbers above 0 and below 1, in the shape of a sample."""
        return ebb.rand(self._extended_shape(sample_shape), dtype=like.dtype, device=like.device).clamp(
            ebb.finfo(like.dtype).tiny
        )

    def __repr__(self) -> str:
        shown: dict[str, Any] = {
            name: vars(self)[name] for name in self.arg_constraints if name in vars(self)
        }
        listed = ", ".join(f"{name}: {x.item() if x.numel() == 1 else x.shape}" for name, x in shown.items())
        return f"{type(self).__name__}({listed})"
