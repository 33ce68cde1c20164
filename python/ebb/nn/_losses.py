"""Losses as modules: each keeps the options of its function in `functional`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ebb._ebb import Tensor
from ebb.nn import functional
from ebb.nn._module import Module


class _Loss(Module):
    def _bind(self, function: Callable[..., Tensor], arguments: Mapping[str, Any]) -> None:
        """Takes a constructor's `locals()`."""
        super().__init__()
        self._function = function.__name__
        self._options = [name for name in arguments if name != "self"]
        for name in self._options:
            if name.endswith("weight"):
                self.register_buffer(name, arguments[name])
            else:
                setattr(self, name, arguments[name])

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        options = {name: self.__dict__[name] for name in self._options}
        loss: Tensor = getattr(functional, self._function)(*args, **kwargs, **options)
        return loss


class CrossEntropyLoss(_Loss):
    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        self._bind(functional.cross_entropy, locals())


class NLLLoss(_Loss):
    def __init__(
        self, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        self._bind(functional.nll_loss, locals())


class MSELoss(_Loss):
    def __init__(self, *, reduction: str = "mean") -> None:
        self._bind(functional.mse_loss, locals())


class L1Loss(_Loss):
    def __init__(self, *, reduction: str = "mean") -> None:
        self._bind(functional.l1_loss, locals())


class SmoothL1Loss(_Loss):
    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        self._bind(functional.smooth_l1_loss, locals())


class HuberLoss(_Loss):
    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        self._bind(functional.huber_loss, locals())


class BCELoss(_Loss):
    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        self._bind(functional.binary_cross_entropy, locals())


class BCEWithLogitsLoss(_Loss):
    def __init__(
        self, weight: Tensor | None = None, *, reduction: str = "mean", pos_weight: Tensor | None = None
    ) -> None:
        self._bind(functional.binary_cross_entropy_with_logits, locals())


class KLDivLoss(_Loss):
    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        self._bind(functional.kl_div, locals())


class CTCLoss(_Loss):
    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        self._bind(functional.ctc_loss, locals())
