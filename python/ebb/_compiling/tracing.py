"""Eager code as a graph: to run in the static runtime, or to write as ONNX.

The code is called once, on tensors that have shapes but no elements. Reading a value raises.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ebb import _ebb
from ebb._creation import as_tensor
from ebb._ebb import Tensor
from ebb._model import Model
from ebb._trees import map_leaves
from ebb._types import Error
from ebb.nn._module import Module

DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int]]


class _Nest:
    """Where the tensors are in a nest, without the tensors."""

    _HOLE = object()

    def __init__(self, value: Any, found: list[Tensor]) -> None:
        def take(item: Any) -> Any:
            if not hasattr(item, "__dlpack__"):
                return item
            found.append(item if isinstance(item, Tensor) else as_tensor(item))
            return self._HOLE

        self.outline = map_leaves(value, take)

    def describe(self) -> str:
        """A description that differs if the structure, the order of a dict or anything but a tensor does."""
        return repr(self.outline)

    def filled(self, tensors: Iterator[Tensor]) -> Any:
        return map_leaves(self.outline, lambda item: next(tensors) if item is self._HOLE else item)


class _Trace:
    """A function of nests, as the function of lists of tensors that C++ traces."""

    def __init__(self, function: Callable[..., Any], example_inputs: Any) -> None:
        self.function = function
        self.examples: list[Tensor] = []
        arguments = example_inputs if isinstance(example_inputs, tuple | list) else (example_inputs,)
        self.inputs = _Nest(tuple(arguments), self.examples)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        tensors: list[Tensor] = []
        result = map_leaves(self.function(*self.inputs.filled(iter(inputs))), _size_as_tensor)
        self.outputs = _Nest(result, tensors)
        return tensors


def _size_as_tensor(item: Any) -> Any:
    return as_tensor(item) if isinstance(item, _ebb.SymbolicSize) else item


def _named_axes(dynamic_axes: DynamicAxes | None) -> dict[str, dict[int, str]]:
    return {
        name: dict(axes) if isinstance(axes, Mapping) else {axis: f"{name}_axis_{axis}" for axis in axes}
        for name, axes in (dynamic_axes or {}).items()
    }


class CompiledModel(Model):
    """A Model that can also be called as the code that it came from was, and then returns tensors."""

    def __init__(self, loaded: _ebb.LoadedModel, inputs: _Nest, outputs: _Nest) -> None:
        super().__init__(loaded)
        self._arguments = inputs
        self._results = outputs

    def __call__(self, *args: Any) -> Any:
        tensors: list[Tensor] = []
        if _Nest(args, tensors).describe() != self._arguments.describe():
            raise Error("compiled model: apart from their tensors, the arguments must equal the examples")
        return self._results.filled(iter(_ebb.call_model(self._loaded, [x.detach() for x in tensors])))


def compile(
    function: Callable[..., Any],
    example_inputs: Any,
    *,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    dynamic_axes: DynamicAxes | None = None,
    threads: int | None = None,
    optimize: bool = True,
) -> CompiledModel:
    """Traces a module, in its present mode, or a function. The result has its own copy of the weights.

    `example_inputs` is one argument or a tuple of them. Shapes are fixed, except for `dynamic_axes`:
    the open axes by input name, as in {"input": {0: "batch"}}.
    """
    if threads is not None and not 0 < threads < 2**31:
        raise Error(f"compile: threads is {threads}; expected a positive number, or None")
    trace = _Trace(function, example_inputs)
    axes = _named_axes(dynamic_axes)
    try:
        loaded = _ebb.compile_model(
            trace, trace.examples, input_names or (), output_names or (), axes, threads or 0, optimize
        )
    except Error as error:
        if isinstance(function, Module) and function.training:
            error.add_note(
                "The module is in training mode, in which batch norm writes to its buffers: try eval()."
            )
        raise
    return CompiledModel(loaded, trace.inputs, trace.outputs)


def export(
    function: Callable[..., Any],
    example_inputs: Any,
    path: str | os.PathLike[str],
    *,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    dynamic_axes: DynamicAxes | None = None,
) -> None:
    """Writes a module, in evaluation mode, or a function as an ONNX model. Arguments are as for `compile`."""
    module = function if isinstance(function, Module) else Module()
    modes = [(part, part.training) for part in module.modules()]
    trace = _Trace(function, example_inputs)
    axes = _named_axes(dynamic_axes)
    try:
        weights = module.eval().state_dict()
        _ebb.export_onnx(
            trace, trace.examples, input_names or (), output_names or (), axes, os.fsencode(path), weights
        )
    finally:
        for part, training in modes:
            part.training = training
