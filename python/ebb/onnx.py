"""`ebb.export`, with PyTorch's arguments."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from ebb._compiling import tracing
from ebb._types import Error

__all__ = ["export"]

_OPSET = 19


def export(
    model: Callable[..., Any],
    args: Any,
    f: str | os.PathLike[str],
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: tracing.DynamicAxes | None = None,
    opset_version: int | None = None,
    export_params: bool = True,
    do_constant_folding: bool = True,
    dynamo: bool = True,
    verbose: bool | None = None,
) -> None:
    """Writes opset 19. `dynamo` and `do_constant_folding` choose how PyTorch would arrive at the file."""
    if opset_version not in (None, _OPSET):
        raise Error(f"onnx.export: opset_version={opset_version} is not supported; Ebb writes {_OPSET}")
    if not export_params:
        raise Error("onnx.export: export_params=False is not supported")
    tracing.export(
        model,
        args,
        f,
        input_names=input_names or (),
        output_names=output_names or (),
        dynamic_axes=dynamic_axes,
    )
