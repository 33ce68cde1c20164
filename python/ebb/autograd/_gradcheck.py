"""Checking gradients against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._types import Error, float64


def _floating_results(function: Callable[..., Any], inputs: Sequence[Any]) -> list[Tensor]:
    results = function(*inputs)
    listed = results if isinstance(results, tuple | list) else [results]
    return [y for y in listed if isinstance(y, Tensor) and y.is_floating_point()]


def _variables(inputs: Sequence[Any]) -> dict[int, Tensor]:
    found = {i: x for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad}
    if not found:
        raise Error("gradcheck: no input requires grad")
    return found


def _pull_back(outputs: Sequence[Tensor], cotangents: Sequence[Tensor], x: Tensor, record: bool) -> Tensor:
    used = [i for i, y in enumerate(outputs) if y.requires_grad]
    (found,) = _ebb.grad([outputs[i] for i in used], [x], [cotangents[i] for i in used], True, record, True)
    return x.new_zeros(x.shape) if found is None else found


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Compares every entry of the Jacobian of `func` with a central difference. Use float64 inputs."""
    arguments = [inputs] if isinstance(inputs, Tensor) else list(inputs)

    if any(isinstance(x, Tensor) and x.is_complex() for x in arguments):
        raise Error("gradcheck: complex inputs are not supported; check a function of their pairs")

    def flat() -> Tensor:
        return _ebb.cat([y.flatten().double() for y in _floating_results(func, arguments)])

    def moved(x: Tensor, change: Tensor) -> Tensor:
        """In place, since `func` may reach x by another way, as it does a module's parameter."""
        original = x.detach().clone()
        x.detach().add_(change.view_as(x))
        try:
            return flat().detach()
        finally:
            x.detach().copy_(original)

    for position, x in _variables(arguments).items():
        y = flat()
        if x.numel() == 0 or y.numel() == 0:
            continue
        rows = [_pull_back([y], [unit], x, False) for unit in _ebb.eye(len(y), len(y), float64).to(y.device)]
        steps = _ebb.eye(x.numel(), x.numel(), x.dtype).to(x.device) * eps
        numeric = _ebb.stack([moved(x, step) - moved(x, -step) for step in steps], 1) / (2 * eps)
        analytic = _ebb.stack(rows).view_as(numeric).double()
        if not analytic.allclose(numeric, rtol, atol):
            if not raise_exception:
                return False
            raise Error(f"gradcheck: the Jacobian for input {position} is\n{analytic}\nexpected\n{numeric}")
    return True


def gradgradcheck(func: Callable[..., Any], inputs: Tensor | Sequence[Any], **options: Any) -> bool:
    """`gradcheck` of the function that gives the gradients of `func`."""
    arguments = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    count, positions = len(arguments), list(_variables(arguments))

    def gradients(*given: Any) -> list[Tensor]:
        outputs = _floating_results(func, given[:count])
        return [_pull_back(outputs, given[count:], given[i], True) for i in positions]

    cotangents = [
        _ebb.randn(y.shape, y.dtype).to(y.device).requires_grad_() for y in _floating_results(func, arguments)
    ]
    return gradcheck(gradients, arguments + cotangents, **options)
