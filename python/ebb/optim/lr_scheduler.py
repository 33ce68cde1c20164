"""Learning-rate schedules."""

from __future__ import annotations

import bisect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any, ClassVar, SupportsFloat

from ebb import _ebb
from ebb._types import Error
from ebb.optim.optimizer import Optimizer

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]


class LRScheduler:
    """Sets an optimiser's rates to `get_lr()`, at once and on each `step`. `last_epoch` counts the steps."""

    # Subclasses that follow PyTorch's read these.
    _step_count = 0
    _get_lr_called_within_step = True

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise Error(f"{type(self).__name__}: resuming needs 'initial_lr' in every parameter group")
            group.setdefault("initial_lr", group["lr"])
        self.optimizer = optimizer
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._first_step()

    def _first_step(self) -> None:
        self.step()

    def _restart(self) -> None:
        """Goes back to step zero, and to the initial rates."""
        self._set(self.base_lrs)
        self.last_epoch = -1
        self.step()

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} has no get_lr")

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Goes on by one epoch, or jumps to the one given."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set(self.get_lr() if epoch is None else self._get_closed_form_lr())

    def _get_closed_form_lr(self) -> list[float]:
        return self.get_lr()

    def _set(self, lrs: list[float]) -> None:
        for group, lr in zip(self.optimizer.param_groups, lrs, strict=False):
            group["lr"] = lr
        self._last_lr = self._current()

    def _current(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        code = ("optimizer", "_schedulers", "lr_lambdas", "_scale_fn")
        return {name: value for name, value in vars(self).items() if name not in code}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        vars(self).update(state_dict)


_LRScheduler = LRScheduler  # Its name before PyTorch 2.


class _Scheduled(LRScheduler):
    """Follows a closed form by ratios, so that schedulers and changes by hand compound, as in PyTorch."""

    # Given a `last_epoch`, PyTorch's smooth schedules take the optimiser's rates to be those of the next
    # epoch already. Those that change at a few epochs apply that epoch's change.
    _resumes_from_present_rates: ClassVar[bool] = True
    eta_min = 0.0  # The rate from which the ratios are measured.

    def _schedule(self) -> Callable[[float, int], float]:
        """From an initial rate and an epoch to a rate."""
        raise NotImplementedError

    def _first_step(self) -> None:
        self._schedule()  # Checks the options.
        self.last_epoch += 1
        self._step_count += 1
        keeps = self._resumes_from_present_rates and self.last_epoch > 0
        self._set(self._current() if keeps else self.get_lr())

    def _get_closed_form_lr(self) -> list[float]:
        if self.last_epoch % 1:
            raise Error(f"{type(self).__name__}: a fractional epoch, {self.last_epoch}, is not supported")
        return [self._schedule()(base, int(self.last_epoch)) for base in self.base_lrs]

    def get_lr(self) -> list[float]:
        lrs, schedule = [], self._schedule()
        for lr, base in zip(self._current(), self.base_lrs, strict=False):
            before = schedule(base, self.last_epoch - 1) if self.last_epoch > 0 else base
            now, span = schedule(base, self.last_epoch), before - self.eta_min
            lrs.append(now + (lr - before) * (now - self.eta_min) / span if span else now + (lr - before))
        return lrs


class StepLR(_Scheduled):
    _resumes_from_present_rates = False

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _schedule(self) -> Callable[[float, int], float]:
        return _ebb.step_lr(self.step_size, self.gamma)


class MultiStepLR(_Scheduled):
    _resumes_from_present_rates = False

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _schedule(self) -> Callable[[float, int], float]:
        return _ebb.multi_step_lr(list(Counter(self.milestones).elements()), self.gamma)


class ExponentialLR(_Scheduled):
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _schedule(self) -> Callable[[float, int], float]:
        return _ebb.step_lr(1, self.gamma)


class CosineAnnealingLR(_Scheduled):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _schedule(self) -> Callable[[float, int], float]:
        return _ebb.cosine_annealing_lr(self.T_max, self.eta_min)


class LinearLR(_Scheduled):
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _schedule(self) -> Callable[[float, int], float]:
        return _ebb.linear_lr(self.start_factor, self.end_factor, self.total_iters)


class ConstantLR(_Scheduled):
    _resumes_from_present_rates = False

    def __init__(
        self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _schedule(self) -> Callable[[float, int], float]:
        return lambda lr, step: lr * self.factor if step < self.total_iters else lr


class PolynomialLR(_Scheduled):
    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _schedule(self) -> Callable[[float, int], float]:
        return lambda lr, step: lr * math.pow(max(1 - step / self.total_iters, 0), self.power)


def _per_group(name: str, optimizer: Optimizer, value: Any) -> list[Any]:
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, Sequence) else [value] * count
    if len(values) != count:
        raise Error(f"{name}: {len(values)} values for {count} parameter groups")
    return values


def _along_cosine(start: float, end: float, fraction: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * fraction)) / 2


class LambdaLR(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = _per_group("LambdaLR", optimizer, lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [
            lr * factor(self.last_epoch) for lr, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)
        ]

    def state_dict(self) -> dict[str, Any]:
        """It holds the attributes of callable objects, and nothing of plain functions."""
        states = [
            None if isinstance(f, FunctionType) else dict(getattr(f, "__dict__", {})) for f in self.lr_lambdas
        ]
        return {**super().state_dict(), "lr_lambdas": states}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        state = dict(state_dict)
        for function, attributes in zip(self.lr_lambdas, state.pop("lr_lambdas", ()), strict=False):
            if attributes:
                vars(function).update(attributes)
        super().load_state_dict(state)


class MultiplicativeLR(LambdaLR):
    """Each step multiplies the rates by what `lr_lambda` gives for it."""

    def get_lr(self) -> list[float]:
        pairs = zip(self._current(), self.lr_lambdas, strict=True)
        return [lr * factor(self.last_epoch) if self.last_epoch > 0 else lr for lr, factor in pairs]


class ChainedScheduler(LRScheduler):
    """Steps all of the schedulers, in order."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        if not schedulers or any(
            part.optimizer is not (optimizer or schedulers[0].optimizer) for part in schedulers
        ):
            raise Error("ChainedScheduler: expected one or more schedulers of the same optimiser")
        self._schedulers, self.optimizer = list(schedulers), schedulers[0].optimizer
        self._last_lr = self._current()

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._current()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [part.state_dict() for part in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        state = dict(state_dict)
        for scheduler, part in zip(self._schedulers, state.pop("_schedulers"), strict=True):
            scheduler.load_state_dict(part)
        super().load_state_dict(state)


class SequentialLR(LRScheduler):
    """Changes to the next scheduler at each milestone, and starts it from the initial rates."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        if len(schedulers) != len(milestones) + 1:
            raise Error(f"SequentialLR: {len(schedulers)} schedulers need {len(schedulers) - 1} milestones")
        if any(scheduler.optimizer is not optimizer for scheduler in schedulers):
            raise Error("SequentialLR: every scheduler must belong to the same optimiser")
        if last_epoch != -1 and any(milestone <= last_epoch + 1 for milestone in milestones):
            raise Error("SequentialLR: last_epoch cannot resume past a milestone; use load_state_dict")
        self._schedulers = list(schedulers)
        self._starts = [0, *milestones]
        super().__init__(optimizer)
        self.last_epoch = last_epoch + 1  # As in PyTorch, the first part still starts from its beginning.

    def _active(self) -> tuple[LRScheduler, int]:
        """The scheduler whose turn it is, and the epochs that it has had."""
        index = bisect.bisect_right(self._starts, self.last_epoch) - 1
        return self._schedulers[index], self.last_epoch - self._starts[index]

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        scheduler, epoch = self._active()
        if epoch == 0:
            scheduler._restart()
        else:
            scheduler.step()
        self._last_lr = self._current()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [part.state_dict() for part in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        state = dict(state_dict)
        parts = state.pop("_schedulers", None)
        if parts is not None and len(parts) != len(self._schedulers):
            raise Error(
                f"SequentialLR: the state has {len(parts)} schedulers, expected {len(self._schedulers)}"
            )
        super().load_state_dict(state)
        if parts is None:  # Release 0.1.0 saved the epoch alone.
            scheduler, epoch = self._active()
            scheduler.load_state_dict({"last_epoch": epoch})
        for scheduler, part in zip(self._schedulers, parts or (), strict=False):
            scheduler.load_state_dict(part)


class CosineAnnealingWarmRestarts(LRScheduler):
    """`T_cur` counts the epochs since the last restart, and `T_i` is the length of the present period."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if T_0 < 1 or T_mult < 1:
            raise Error(f"CosineAnnealingWarmRestarts: T_0 and T_mult must be positive, not {T_0}, {T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_cur, self.T_i = last_epoch, T_0
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: Any = None) -> None:
        """`epoch` may be fractional, to move the rates after every batch."""
        self.T_cur += 1
        if epoch is not None:
            self._locate(epoch)
        elif self.last_epoch < 0:
            self.T_cur, self.T_i = 0, self.T_0
        elif self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        super().step(None if epoch is None else math.floor(epoch))

    def _locate(self, epoch: Any) -> None:
        if epoch < 0:
            raise Error(f"CosineAnnealingWarmRestarts: expected an epoch of at least 0, found {epoch}")
        self.T_cur, self.T_i = epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult

    def get_lr(self) -> list[float]:
        return [_along_cosine(lr, self.eta_min, self.T_cur / self.T_i) for lr in self.base_lrs]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if "T_cur" not in state_dict:  # Release 0.1.0 saved the epoch alone.
            self._locate(self.last_epoch)


def _require_momentum(name: str, optimizer: Optimizer) -> None:
    if not {"momentum", "betas"} & optimizer.defaults.keys():
        raise Error(f"{name}: {type(optimizer).__name__} has no momentum; pass cycle_momentum=False")


def _set_momentum(group: dict[str, Any], momentum: float) -> None:
    group |= {"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum}


class CyclicLR(LRScheduler):
    """The rate goes up and down between two bounds, while momentum, or Adam's first beta, does the
    opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise Error(f'CyclicLR: mode is {mode!r}; expected "triangular", "triangular2" or "exp_range"')
        if cycle_momentum:
            _require_momentum("CyclicLR", optimizer)
        lrs, self.max_lrs, self.base_momentums, self.max_momentums = (
            _per_group("CyclicLR", optimizer, value)
            for value in (base_lr, max_lr, base_momentum, max_momentum)
        )
        for group, lr in zip(optimizer.param_groups, lrs if last_epoch == -1 else (), strict=False):
            group["lr"] = lr
        self.total_size = step_size_up + (step_size_up if step_size_down is None else step_size_down)
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.scale_mode, self.cycle_momentum = mode, gamma, scale_mode, cycle_momentum
        self._scale_fn = scale_fn
        super().__init__(optimizer, last_epoch)
        self.base_lrs = lrs

    def get_lr(self) -> list[float]:
        cycles, rest = divmod(self.last_epoch, self.total_size)
        done = rest / self.total_size
        height = done / self.step_ratio if done <= self.step_ratio else (1 - done) / (1 - self.step_ratio)
        if self._scale_fn is not None:
            height *= self._scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode != "triangular":
            height *= 0.5**cycles if self.mode == "triangular2" else self.gamma**self.last_epoch
        momenta = zip(self.optimizer.param_groups, self.base_momentums, self.max_momentums, strict=True)
        for group, low, high in momenta if self.cycle_momentum else ():
            _set_momentum(group, high - (high - low) * height)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs, strict=True)]


class OneCycleLR(LRScheduler):
    """The rate rises to `max_lr` and falls again, while momentum, or Adam's first beta, does the opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float = 0.85,
        max_momentum: float = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self.total_steps = total_steps or (epochs or 0) * (steps_per_epoch or 0)
        if self.total_steps < 1:
            raise Error("OneCycleLR: expected a positive total_steps, or epochs and steps_per_epoch")
        if not 0 <= pct_start <= 1 or anneal_strategy not in ("cos", "linear"):
            raise Error('OneCycleLR: pct_start must be in [0, 1], and anneal_strategy "cos" or "linear"')
        if cycle_momentum:
            _require_momentum("OneCycleLR", optimizer)
        self._peak_step = pct_start * self.total_steps - 1
        self._linear = anneal_strategy == "linear"
        self._three_phase = three_phase
        # A resumed schedule keeps the rates and momenta that the first one left in the groups.
        for group, peak in zip(
            optimizer.param_groups, _per_group("OneCycleLR", optimizer, max_lr), strict=True
        ):
            limits = {"max_lr": peak, "min_lr": peak / div_factor / final_div_factor}
            if cycle_momentum:
                limits |= {"max_momentum": max_momentum, "base_momentum": base_momentum}
            group |= {**limits, "initial_lr": peak / div_factor} if last_epoch == -1 else limits | group
        first = optimizer.param_groups[0]
        self._momenta = (
            (first["max_momentum"], first["base_momentum"], first["max_momentum"]) if cycle_momentum else None
        )
        self._rates = [(g.get("initial_lr", 0.0), g["max_lr"], g["min_lr"]) for g in optimizer.param_groups]
        super().__init__(optimizer, last_epoch)

    def _between(self, first: float, middle: float, last: float) -> float:
        corners = [(0.0, first), (self._peak_step, middle), (self.total_steps - 1.0, last)]
        if self._three_phase:
            corners.insert(2, (2 * self._peak_step, first))
        while len(corners) > 2 and self.last_epoch >= corners[1][0]:
            del corners[0]
        (begin, start), (finish, end) = corners[:2]
        fraction = (self.last_epoch - begin) / (finish - begin) if finish != begin else 0
        return start + (end - start) * fraction if self._linear else _along_cosine(start, end, fraction)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise Error(f"OneCycleLR: stepped {self.last_epoch} times, but total_steps is {self.total_steps}")
        if self._momenta:
            momentum = self._between(*self._momenta)
            for group in self.optimizer.param_groups:
                _set_momentum(group, momentum)
        # Scripts step once after the last update, where a straight line would pass below zero.
        return [max(self._between(*rates), 0.0) for rates in self._rates]


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rates by `factor` once a metric has not improved for more than `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise Error('ReduceLROnPlateau: mode must be "min" or "max", and threshold_mode "rel" or "abs"')
        if not 0 <= factor < 1:
            raise Error(f"ReduceLROnPlateau: expected a factor in [0, 1), found {factor}")
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode, self.cooldown, self.eps = (
            threshold,
            threshold_mode,
            cooldown,
            eps,
        )
        self.min_lrs = _per_group("ReduceLROnPlateau", optimizer, min_lr)
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._current()

    def _improves(self, metric: float) -> bool:
        margin = self.threshold if self.mode == "max" else -self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric > bar if self.mode == "max" else metric < bar

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(metric := float(metrics)):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        lrs = self._current()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lower = [max(lr * self.factor, floor) for lr, floor in zip(lrs, self.min_lrs, strict=True)]
            lrs = [new if lr - new > self.eps else lr for lr, new in zip(lrs, lower, strict=True)]
        self._set(lrs)
