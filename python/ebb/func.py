"""Transforms of functions. They nest in any order: `vmap(grad(loss))` gives per-sample gradients."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._trees import leaves, spread, with_leaves
from ebb._types import Error

__all__ = ["functional_call", "grad", "grad_and_value", "vmap"]

_RANDOMNESS = ("error", "same", "different")  # In the order of VmapOptions::Randomness.


def _tensor_leaves(transform: str, role: str, tree: Any) -> list[Tensor]:
    found = leaves(tree)
    for leaf in found:
        if not isinstance(leaf, Tensor):
            raise Error(f"{transform}: {role} must be tensors, not {type(leaf).__name__}")
    return found


def _dims(name: str, dims: Any, tree: Any) -> list[int | None]:
    found = spread(dims, tree)
    if found is None:
        raise Error(f"vmap: {name}={dims!r} does not match the structure of the values that it is for")
    return found


def vmap(
    func: Callable[..., Any], in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error"
) -> Callable[..., Any]:
    """Returns a function that maps `func` over a dimension of its arguments, in one call.

    `in_dims` is a dimension, None for what is not mapped, or a structure of those that follows the arguments.
    Keyword arguments are not mapped. `randomness` is "error", "same" or "different".
    """
    if randomness not in _RANDOMNESS:
        raise Error(f"vmap: randomness is {randomness!r}; expected one of {_RANDOMNESS}")

    def mapped(*args: Any, **kwargs: Any) -> Any:
        values = leaves(args)
        dims = {i: dim for i, dim in enumerate(_dims("in_dims", in_dims, args)) if dim is not None}
        inputs = _tensor_leaves("vmap", "mapped arguments", [values[i] for i in dims])
        result: Any = None

        def run(slices: Sequence[Tensor]) -> list[Tensor]:
            nonlocal result
            given = dict(zip(dims, slices, strict=True))
            result = func(*with_leaves(args, (given.get(i, x) for i, x in enumerate(values))), **kwargs)
            return _tensor_leaves("vmap", "results", result)

        fronted = [x.movedim(dim, 0) if dim else x for x, dim in zip(inputs, dims.values(), strict=True)]
        stacked = _ebb.vmap(run, fronted, _RANDOMNESS.index(randomness))
        outputs = []
        for one, many, dim in zip(leaves(result), stacked, _dims("out_dims", out_dims, result), strict=True):
            if dim is None and _ebb.is_batched(one):
                raise Error("vmap: out_dims is None for a result that differs between slices")
            outputs.append(one if dim is None else many.movedim(0, dim) if dim else many)
        return with_leaves(result, outputs)

    return mapped


def grad_and_value(
    func: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `grad`, but its function returns the gradients and what `func` returned."""
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= i < len(args) for i in positions):
            raise Error(f"grad: argnums is {argnums}, but there are {len(args)} positional arguments")
        chosen = {i % len(args): args[i] for i in positions}
        if len(chosen) < len(positions):
            raise Error(f"grad: argnums {argnums} names an argument twice")
        result: Any = None

        def run(variables: Sequence[Tensor]) -> list[Tensor]:
            nonlocal result
            given = with_leaves(chosen, variables)
            result = func(*(given.get(i, x) for i, x in enumerate(args)), **kwargs)
            paired = isinstance(result, tuple) and len(result) == 2
            if not isinstance(result[0] if has_aux and paired else result, Tensor) or has_aux != paired:
                raise Error("grad: the function must return a scalar tensor, or with has_aux, that and more")
            return _tensor_leaves("grad", "results", result)

        gradients, outputs = _ebb.grad_of_function(run, _tensor_leaves("grad", "variables", chosen))
        found = tuple(with_leaves(chosen, gradients).values())
        return found[0] if isinstance(argnums, int) else found, with_leaves(result, outputs)

    return differentiated


def grad(
    func: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Returns a function that gives the gradient of `func`, a scalar, by the arguments at `argnums`.

    With `has_aux`, `func` returns the scalar and something more, which is returned after the gradients.
    """
    differentiated = grad_and_value(func, argnums, has_aux)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        gradients, value = differentiated(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def functional_call(
    module: Any,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Calls `module` with the given tensors standing in for its parameters and buffers of those names."""
    from ebb.nn import _stateless  # Only now, so that vmap alone does not load the modules.

    return _stateless.functional_call(module, parameter_and_buffer_dicts, args, kwargs)
