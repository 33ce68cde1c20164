"""Datasets, and batches drawn from them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from ebb import _ebb, _types
from ebb._creation import as_tensor
from ebb._ebb import Tensor
from ebb._random import Generator, multinomial, randint, randperm
from ebb._types import Error

__all__ = [
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate",
    "random_split",
]

_Sample = TypeVar("_Sample", covariant=True)


class Dataset(Generic[_Sample]):
    """Samples by position. A subclass also defines `__len__`."""

    def __getitem__(self, index: Any) -> _Sample:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__")


class IterableDataset(Dataset[_Sample]):
    """Samples in a stream."""

    def __iter__(self) -> Iterator[_Sample]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Each sample is one row of every tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if len({len(x) for x in tensors}) != 1:
            raise Error(f"TensorDataset: expected equal lengths, found {[len(x) for x in tensors]}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[_Sample]):
    def __init__(self, dataset: Dataset[_Sample], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, index: int) -> _Sample:
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[_Sample]):
    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self._starts = [0, *itertools.accumulate(map(len, self.datasets))]

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        part = bisect.bisect_right(self._starts, index) - 1
        return self.datasets[part][index - self._starts[part]]

    def __len__(self) -> int:
        return self._starts[-1]


class Sampler(Generic[_Sample]):
    """An order in which to visit a dataset. Any iterable of positions serves as one."""

    def __iter__(self) -> Iterator[_Sample]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__")


class SequentialSampler(Sampler[int]):
    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._count = num_samples

    def __iter__(self) -> Iterator[int]:
        size = len(self.data_source)
        if self.replacement:
            rounds: Iterable[Tensor] = [randint(0, size, (len(self),), generator=self.generator)]
        else:
            rounds = (randperm(size, generator=self.generator) for _ in range(len(self)))
        return itertools.islice((i for order in rounds for i in order.tolist()), len(self))

    def __len__(self) -> int:
        return len(self.data_source) if self._count is None else self._count


class SubsetRandomSampler(Sampler[int]):
    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return (self.indices[i] for i in RandomSampler(self.indices, generator=self.generator))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = as_tensor(weights, _types.float64)
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        yield from multinomial(self.weights, len(self), self.replacement, generator=self.generator).tolist()

    def __len__(self) -> int:
        return self.num_samples


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Disjoint subsets. `lengths` adds up to the dataset's, or holds fractions that add up to one."""
    counts = [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(len(dataset) * fraction) for fraction in lengths]
        for i in range(len(dataset) - sum(counts)):
            counts[i % len(counts)] += 1
    if sum(counts) != len(dataset) or min(counts) < 0:
        raise Error(f"random_split: lengths {list(lengths)} do not divide {len(dataset)} samples")
    order = iter(randperm(len(dataset), generator=generator).tolist())
    return [Subset(dataset, list(itertools.islice(order, count))) for count in counts]


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks samples into tensors, keeping the structure of their tuples, lists and dicts."""
    first = batch[0]
    if isinstance(first, Tensor | np.ndarray | np.number | np.bool_):
        return _ebb.stack([as_tensor(sample) for sample in batch])
    if isinstance(first, int | float):
        return as_tensor(list(batch), _types.float64 if isinstance(first, float) else None)
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if not isinstance(first, Sequence):
        raise TypeError(f"default_collate: cannot stack samples of type {type(first).__name__}")
    fields = [default_collate(column) for column in zip(*batch, strict=True)]
    return type(first)(*fields) if hasattr(first, "_fields") else fields


def _gather(dataset: Any, indices: list[int]) -> Any:
    """A collated batch. Rows of tensors are picked in one call each, rather than sample by sample."""
    if type(dataset) is Subset:
        return _gather(dataset.dataset, [int(dataset.indices[i]) for i in indices])
    if type(dataset) is TensorDataset:
        rows = as_tensor(indices)
        return [_ebb.index_select(x, 0, rows) for x in dataset.tensors]
    return default_collate([dataset[i] for i in indices])


class DataLoader(Generic[_Sample]):
    """Batches of a dataset, made on the calling thread. With no GPU, `pin_memory` has nothing to pin."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Iterable[int] | None = None,
        *,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        generator: Generator | None = None,
    ) -> None:
        if num_workers:
            raise Error("DataLoader: num_workers is not supported; leave it out")
        if not isinstance(batch_size, int) or batch_size < 1:
            raise Error(f"DataLoader: expected a positive batch_size, found {batch_size!r}")
        if bool(shuffle) + (sampler is not None) + isinstance(dataset, IterableDataset) > 1:
            raise Error("DataLoader: shuffle, a sampler and an IterableDataset each fix the order; give one")
        self.dataset = dataset
        self.batch_size = batch_size
        self.shuffle = bool(shuffle)
        self.sampler: Any = sampler
        self.collate_fn = collate_fn
        self.drop_last = drop_last
        self.generator = generator

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset if self.sampler is None else self.sampler), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def _batches(self, items: Iterable[Any]) -> Iterator[list[Any]]:
        stream = iter(items)
        while batch := list(itertools.islice(stream, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            return map(self.collate_fn or default_collate, self._batches(self.dataset))
        if self.shuffle:
            order = randperm(len(self.dataset), generator=self.generator).tolist()
        else:
            order = range(len(self.dataset)) if self.sampler is None else map(int, self.sampler)
        if (collate := self.collate_fn) is None:
            return (_gather(self.dataset, indices) for indices in self._batches(order))
        return (collate([self.dataset[i] for i in indices]) for indices in self._batches(order))
