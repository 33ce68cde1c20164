"""Methods that start a backward pass, or take part in one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._methods.registry import method


@dataclass(frozen=True)
class Hook:
    """A registered hook."""

    remove: Callable[[], None]

    def __enter__(self) -> Hook:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


@method
def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] = (),
) -> None:
    targets = [inputs] if isinstance(inputs, Tensor) else inputs
    _ebb.backward([self], [gradient], bool(retain_graph), create_graph, targets)


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> Hook:
    return Hook(_ebb.register_hook(self, hook))


@method
def register_post_accumulate_grad_hook(self: Tensor, hook: Callable[[Tensor], object]) -> Hook:
    return Hook(_ebb.register_post_accumulate_grad_hook(self, hook))
