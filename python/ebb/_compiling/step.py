"""The compiled training step."""

from collections.abc import Callable

from ebb import _ebb
from ebb._compiling.surroundings import Surroundings
from ebb._ebb import Tensor
from ebb._types import Error
from ebb.nn._module import Module
from ebb.optim._single import group_numbers, is_separable, step_alone
from ebb.optim.optimizer import Optimizer

_SMALL = 1024  # Elements. A tensor whose values the loss reads as Python numbers has no more.


class _Trace:
    """The plans for one state of the module and of all else that the loss reads."""

    def __init__(self, step: "_Step", fixes_small_tensors: bool) -> None:
        self._module, self._loss = step.module, step.loss
        self.loss_failed = self.loss_ran = False
        self.autocast = _ebb.autocast_dtype()
        self.trained, self.is_separable = list(step.groups), is_separable(step.optimizer)
        own = [*step.module.parameters(), *step.module.buffers(), *step.optimizer._parameters()]
        self.surroundings = Surroundings(step.module, step.loss, *own)
        inputs = {id(x): x for x in own}
        for x in self.surroundings.tensors:
            if fixes_small_tensors and id(x) not in inputs and x.numel() <= _SMALL and not x.requires_grad:
                self.surroundings.watch_elements(x)
            else:
                inputs[id(x)] = x
        self.has_captured_inputs = len(inputs) > len(set(map(id, own)))
        self.inputs = list(inputs.values())

    def loss(self, *batch: Tensor) -> Tensor:
        module = self._module
        buffers = dict(module.named_buffers())
        self.loss_failed = self.loss_ran = True
        try:
            value = self._loss(*batch)
        except Error as error:
            if self.surroundings.has_leftovers and "another trace" in str(error):
                raise Error(
                    "the loss reads a tensor that was kept from an earlier call, which a compiled step "
                    "cannot carry over; make it before the first step, and change it with copy_"
                ) from error
            raise
        self.loss_failed = False
        replaced = [name for name, x in module.named_buffers() if buffers.get(name, x) is not x]
        for name in replaced:
            owner, _, leaf = name.rpartition(".")
            setattr(module.get_submodule(owner), leaf, buffers[name])
        if replaced:
            raise Error(f"the step assigns a new tensor to the buffer {replaced[0]!r}; use copy_ instead")
        return value


class _Step:
    def __init__(self, module: Module, loss: Callable[..., Tensor], optimizer: Optimizer, limit: str) -> None:
        self.module, self.loss, self.optimizer, self._limit = module, loss, optimizer, limit
        self.groups: dict[int, int] = {}
        self._fixes_small_tensors = False
        self._known: list[tuple[_Trace, _ebb.CompiledStep]] = []  # The latest first.

    def __call__(self, *batch: Tensor) -> Tensor:
        for x in batch:
            if not isinstance(x, Tensor):
                raise TypeError(f"a compiled step takes tensors, found {type(x).__name__}")
            if x.requires_grad:
                raise Error("a compiled step passes no gradient back to its batch; detach the tensor")
        self.groups.clear()
        self.groups.update(group_numbers(self.optimizer))
        if is_separable(self.optimizer):
            return self._run(batch)
        self.optimizer.zero_grad()
        loss = self._run(batch)
        self.optimizer.step()
        return loss

    def _run(self, batch: tuple[Tensor, ...]) -> Tensor:
        trace, planned = self._current()
        trace.loss_ran = False
        try:
            return planned.run(batch)
        except Error:
            if self._fixes_small_tensors or not (trace.loss_failed and trace.has_captured_inputs):
                raise
        finally:
            if trace.loss_ran and not trace.surroundings.unchanged():
                del self._known[0]  # The loss made a change that its plan would not make again.
        # The loss may want the values of a captured tensor, as `scale.item()` does. Constants have them.
        self._fixes_small_tensors = True
        self._known.clear()
        return self._run(batch)

    def _current(self) -> tuple[_Trace, _ebb.CompiledStep]:
        trained, separable = list(self.groups), is_separable(self.optimizer)
        for i, (trace, _) in enumerate(self._known):
            if (
                trace.trained == trained
                and trace.is_separable == separable
                and trace.autocast is _ebb.autocast_dtype()
                and trace.surroundings.unchanged()
            ):
                self._known.insert(0, self._known.pop(i))
                return self._known[0]
        # Each has an arena. Two serve a module that alternates between modes, but would pass a limit.
        del self._known[0 if self._limit else 1 :]
        trace = _Trace(self, self._fixes_small_tensors)
        # Any other optimiser steps after the plan has run, so each gradient is copied out and kept till then.
        update = _updater(self.optimizer, self.groups if separable else {})
        kept = 0 if separable else sum(map(_gradient_bytes, self.optimizer._parameters()))
        self._known.insert(0, (trace, _ebb.CompiledStep(trace.inputs, trace.loss, update, self._limit, kept)))
        return self._known[0]


def _gradient_bytes(x: Tensor) -> int:
    """An 8-bit table has a float32 gradient."""
    return x.numel() * (x.dtype.itemsize if x.is_floating_point() else 4) if x.requires_grad else 0


def _updater(optimizer: Optimizer, groups: dict[int, int]) -> Callable[[Tensor, Tensor], None]:
    def update(x: Tensor, gradient: Tensor) -> None:
        """The gradient's memory is reused after the call. Tensors outside `groups` accumulate it."""
        group = groups.get(id(x))
        if group is not None and not _ebb.has_accumulation_hooks(x):
            x.grad = gradient
        elif x.is_leaf:
            if group is not None:
                x.grad = None
            _ebb.deliver_to_leaf(x, gradient)
        if group is not None:
            step_alone(optimizer, group, x)

    return update


def compile_step(
    module: Module,
    loss: Callable[..., Tensor],
    optimizer: Optimizer,
    *,
    memory_limit: int | str | None = None,
) -> Callable[..., Tensor]:
    """Returns `step(*batch)`, which does the work of `optimizer.zero_grad()`, `loss(*batch).backward()` and
    `optimizer.step()` as one planned graph, and returns the loss.

    `memory_limit`, in bytes or as "64MiB", bounds activations and gradients. What does not fit is recomputed,
    which changes no result. `loss` is traced once for each shape of batch, and again after a change to
    anything that it reads, such as an option, a child, a hook or a variable. The tensors that it reads can be
    written in place at no such cost. An optimiser's own `step` is called once, with all gradients.
    """
    return _Step(module, loss, optimizer, "" if memory_limit is None else str(memory_limit))
