"""Stepping one parameter as soon as its gradient is complete."""

from ebb._ebb import Tensor
from ebb.optim.optimizer import Optimizer


def group_numbers(optimizer: Optimizer) -> dict[int, int]:
    """By the id of each parameter."""
    return {id(p): i for i, group in enumerate(optimizer.param_groups) for p in group["params"]}


def step_alone(optimizer: Optimizer, group_number: int, parameter: Tensor) -> None:
    """Steps the parameter by its `grad`, and drops that. It works with any optimiser, users' own too."""
    groups = optimizer.param_groups
    optimizer.param_groups = [{**groups[group_number], "params": [parameter]}]
    try:
        optimizer.step()
    finally:
        optimizer.param_groups = groups
        parameter.grad = None
