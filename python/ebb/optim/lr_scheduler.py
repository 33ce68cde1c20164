"""Learning-rate schedules."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ebb import _ebb
from ebb._types import Error
from ebb.optim.optimizer import Optimizer


class LRScheduler:
    """Sets an optimiser's rates to `get_lr()`, at once and on each `step`. `last_epoch` counts the steps."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise Error(f"{type(self).__name__}: resuming needs 'initial_lr' in every parameter group")
            group.setdefault("initial_lr", group["lr"])
        self.optimizer = optimizer
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self.step()

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} has no get_lr")

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def step(self) -> None:
        self.last_epoch += 1
        self._set(self.get_lr())

    def _set(self, lrs: list[float]) -> None:
        for group, lr in zip(self.optimizer.param_groups, lrs, strict=False):
            group["lr"] = lr
        self._last_lr = self._current()

    def _current(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        code = ("optimizer", "_schedule", "_schedulers", "lr_lambdas")
        return {name: value for name, value in vars(self).items() if name not in code}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        vars(self).update(state_dict)


class _Scheduled(LRScheduler):
    """Follows a C++ schedule by ratios, so that schedulers and changes by hand compound, as in PyTorch."""

    def __init__(
        self, optimizer: Optimizer, last_epoch: int, schedule: Callable[[float, int], float], floor: float = 0
    ) -> None:
        self._schedule = schedule
        self._floor = floor
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        lrs = []
        for lr, base in zip(self._current(), self.base_lrs, strict=False):
            before = self._schedule(base, self.last_epoch - 1) if self.last_epoch > 0 else base
            now, span = self._schedule(base, self.last_epoch), before - self._floor
            lrs.append(now + (lr - before) * (now - self._floor) / span if span else now)
        return lrs


class StepLR(_Scheduled):
    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, last_epoch, _ebb.step_lr(step_size, gamma))


class MultiStepLR(_Scheduled):
    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, last_epoch, _ebb.multi_step_lr(list(milestones), gamma))


class ExponentialLR(_Scheduled):
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, last_epoch, _ebb.step_lr(1, gamma))


class CosineAnnealingLR(_Scheduled):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        super().__init__(optimizer, last_epoch, _ebb.cosine_annealing_lr(T_max, eta_min), eta_min)


class LinearLR(_Scheduled):
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, last_epoch, _ebb.linear_lr(start_factor, end_factor, total_iters))


class ConstantLR(_Scheduled):
    def __init__(
        self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, last_epoch, lambda lr, step: lr * factor if step < total_iters else lr)


class LambdaLR(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        count = len(optimizer.param_groups)
        self.lr_lambdas = [lr_lambda] * count if callable(lr_lambda) else list(lr_lambda)
        if len(self.lr_lambdas) != count:
            raise Error(f"LambdaLR: {len(self.lr_lambdas)} functions for {count} parameter groups")
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [
            lr * factor(self.last_epoch) for lr, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)
        ]


class SequentialLR(LRScheduler):
    """Changes to the next scheduler at each milestone, and starts it from the initial rates."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        if len(schedulers) != len(milestones) + 1:
            raise Error(f"SequentialLR: {len(schedulers)} schedulers need {len(schedulers) - 1} milestones")
        if any(scheduler.optimizer is not optimizer for scheduler in schedulers):
            raise Error("SequentialLR: every scheduler must belong to the same optimiser")
        self._schedulers = list(schedulers)
        self._starts = [0, *milestones]
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        index = bisect.bisect_right(self._starts, self.last_epoch) - 1
        scheduler = self._schedulers[index]
        scheduler.last_epoch = self.last_epoch - self._starts[index]
        if scheduler.last_epoch == 0:
            self._set(self.base_lrs)
        return scheduler.get_lr()
