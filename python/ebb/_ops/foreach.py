"""PyTorch's `_foreach_NAME` functions. They are private there, but optimisers and weight averages use
them."""

from collections.abc import Callable, Sequence
from typing import Any

from ebb._ebb import Tensor

PREFIX = "_foreach_"


def foreach(method: str) -> Callable[..., Any]:
    """Calls that method of each tensor. An argument that is a list gives each call one of its items."""
    function = getattr(Tensor, method)

    def call_each(tensors: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        columns = (each if isinstance(each, list | tuple) else [each] * len(tensors) for each in args)
        rows = zip(tensors, *columns, strict=True)
        if method.startswith(("addcmul", "addcdiv")) and len(args) == 3:  # The methods take it by keyword.
            return tuple(function(*operands, value=value) for *operands, value in rows)
        return tuple(function(*row, **kwargs) for row in rows)

    return call_each
