"""The compiled training step."""

from collections.abc import Callable

from ebb import _ebb
from ebb._ebb import Tensor
from ebb.nn.module import Module
from ebb.optim._single import group_numbers, step_alone
from ebb.optim.optimizer import Optimizer


def compile_step(
    module: Module,
    loss: Callable[..., Tensor],
    optimizer: Optimizer,
    *,
    memory_limit: int | str | None = None,
) -> Callable[..., Tensor]:
    """Returns `step(*batch)`, which does the work of `loss(*batch).backward()` and `optimizer.step()` as one
    planned graph, and returns the loss.

    `memory_limit`, in bytes or as "64MiB", bounds activations and gradients. What does not fit is recomputed,
    which changes no result. `loss` is traced once for each shape of batch and each mode of the module.
    """
    numbers = group_numbers(optimizer)
    tensors = [*module.parameters(), *module.buffers(), *optimizer._parameters()]
    state = list({id(x): x for x in tensors}.values())
    limit = "" if memory_limit is None else str(memory_limit)
    traces: dict[tuple[bool, ...], _ebb.CompiledStep] = {}

    def update(parameter: Tensor, gradient: Tensor) -> None:
        if id(parameter) in numbers:
            parameter.grad = gradient
            step_alone(optimizer, numbers[id(parameter)], parameter)

    def step(*batch: Tensor) -> Tensor:
        modes = tuple(part.training for part in module.modules())
        if modes not in traces:
            traces[modes] = _ebb.CompiledStep(state, loss, update, limit)
        return traces[modes].run(batch)

    return step
