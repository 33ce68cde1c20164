"""The compiled training step."""

from collections.abc import Callable

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._types import Error
from ebb.nn._module import Module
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
    which changes no result. `loss` is traced once for each shape of batch and each mode of the module, so
    Python numbers in it keep their first values.
    """
    limit = "" if memory_limit is None else str(memory_limit)
    numbers: dict[int, int] = {}
    state: dict[int, Tensor] = {}
    traces: dict[tuple[bool, ...], _ebb.CompiledStep] = {}

    def update(parameter: Tensor, gradient: Tensor) -> None:
        if id(parameter) in numbers:
            parameter.grad = gradient
            step_alone(optimizer, numbers[id(parameter)], parameter)

    def traced_loss(*batch: Tensor) -> Tensor:
        buffers = dict(module.named_buffers())
        value = loss(*batch)
        replaced = [name for name, x in module.named_buffers() if buffers.get(name, x) is not x]
        for name in replaced:
            owner, _, leaf = name.rpartition(".")
            setattr(module.get_submodule(owner), leaf, buffers[name])
        if replaced:
            raise Error(f"the step assigns a new tensor to the buffer {replaced[0]!r}; use copy_ instead")
        return value

    def step(*batch: Tensor) -> Tensor:
        nonlocal numbers, state
        for x in batch:
            if not isinstance(x, Tensor):
                raise TypeError(f"a compiled step takes tensors, found {type(x).__name__}")
        numbers = group_numbers(optimizer)
        tensors = {id(x): x for x in (*module.parameters(), *module.buffers(), *optimizer._parameters())}
        if list(tensors) != list(state):
            state = tensors
            traces.clear()
        modes = tuple(part.training for part in module.modules())
        if modes not in traces:
            traces[modes] = _ebb.CompiledStep(list(state.values()), traced_loss, update, limit)
        return traces[modes].run(batch)

    return step
