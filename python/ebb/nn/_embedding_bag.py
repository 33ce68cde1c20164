"""A table whose rows are looked up and pooled."""

from __future__ import annotations

from typing import Any, Self

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._ops.embedding import cap_rows
from ebb._types import Device, Error, dtype, uint8
from ebb.nn._layers import _Table
from ebb.nn.parameter import Parameter


class EmbeddingBag(_Table):
    """`storage` "float16", "bfloat16" or "uint8" keeps the table so, while results stay float32.

    Errors call the table by `name`.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Device = None,
        dtype: dtype | None = None,
        *,
        storage: str = "",
        name: str = "",
    ) -> None:
        if scale_grad_by_freq:
            raise Error("EmbeddingBag: scale_grad_by_freq=True is not supported")
        self._build(locals())

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, *args: Any, **options: Any) -> Self:
        """Further arguments are the constructor's. A uint8 table is one that `quantize_rows` made."""
        is_packed = embeddings.dtype == uint8
        storage = options["storage"] = options.get("storage") or ("uint8" if is_packed else "")
        if not storage:
            return super().from_pretrained(embeddings, freeze, *args, **options)
        table = embeddings.detach()
        width = _ebb.table_width(table)
        layer = cls(len(table), width, *args, **options)
        if is_packed != (storage == "uint8"):
            table = _ebb.dequantize_rows(table) if is_packed else _ebb.quantize_rows(table)
        layer.weight = Parameter(table.to(layer.weight.dtype), requires_grad=False)
        if not freeze:
            _ebb.require_table_grad(layer.weight)
        return layer

    def forward(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
        *,
        lengths: Tensor | None = None,
    ) -> Tensor:
        if self.max_norm is not None:
            cap_rows(self.weight, input, self.max_norm, self.norm_type)
        return _ebb.forward_bags(self._native, input, offsets, per_sample_weights, lengths)

    # A copy of a uint8 tensor cannot ask for gradients by itself, so an 8-bit table travels frozen.

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self.weight.requires_grad and not self.weight.is_floating_point():
            state |= {"weight": Parameter(self.weight.detach(), requires_grad=False), "_thaws": True}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        thaws = state.pop("_thaws", False)
        super().__setstate__(state)
        if thaws:
            _ebb.require_table_grad(self.weight)
