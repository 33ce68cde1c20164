"""Batches of sequences of unequal length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ebb import _ebb
from ebb._creation import as_tensor
from ebb._ebb import Tensor

__all__ = ["PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence"]


class PackedSequence(NamedTuple):
    """Sequences without their padding: step by step, longest sequence first."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    return PackedSequence(*_ebb.pack_padded_sequence(input, as_tensor(lengths), batch_first, enforce_sorted))


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    data, batch_sizes, _, unsorted_indices = sequence
    return _ebb.pad_packed_sequence(
        data, batch_sizes, unsorted_indices, batch_first, padding_value, total_length
    )


def pad_sequence(
    sequences: Sequence[Tensor], batch_first: bool = False, padding_value: float = 0.0
) -> Tensor:
    longest = max(map(len, sequences), default=0)
    padded = [
        _ebb.pad(x, [0, 0] * (x.ndim - 1) + [0, longest - len(x)], value=padding_value) for x in sequences
    ]
    return _ebb.stack(padded, 0 if batch_first else 1)


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences], False, enforce_sorted)
