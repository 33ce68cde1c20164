"""The loader, which turns a dataset and an order into batches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, Self, TypeVar

from ebb._random import Generator
from ebb._types import Error
from ebb.utils.data._collate import collated, default_collate, default_convert
from ebb.utils.data._datasets import IterableDataset
from ebb.utils.data._samplers import BatchSampler, RandomSampler, SequentialSampler, draw_seed
from ebb.utils.data._workers import Workers

_Sample = TypeVar("_Sample", covariant=True)


class _Fetcher:
    """Makes one batch at a time, in the calling process or in a worker."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._dataset, self._collate = loader.dataset, loader.collate_fn
        self._batch_size, self._drop_last = loader.batch_size, loader.drop_last
        self._has_batches = loader.batch_sampler is not None
        self.is_stream = isinstance(loader.dataset, IterableDataset)

    def restart(self) -> None:
        if self.is_stream:
            self._stream: Iterator[Any] = iter(())  # In case the dataset raises.
            # Asking a chain again leaves it ended, whatever the dataset's own iterator would do.
            self._stream = itertools.chain(iter(self._dataset))

    def fetch(self, key: Any) -> Any:
        """`key` is what the sampler gave. A stream has no use for it, and ends with StopIteration."""
        if not self._has_batches:
            return self._collate(next(self._stream) if self.is_stream else self._dataset[key])
        if not self.is_stream:
            return collated(self._dataset, key, self._collate)
        samples = list(itertools.islice(self._stream, self._batch_size))
        if not samples or (self._drop_last and len(samples) != self._batch_size):
            raise StopIteration
        return self._collate(samples)


class _Epoch:
    """One pass over a loader."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader, self._fetcher = loader, _Fetcher(loader)
        self._keys = iter(loader.sampler if loader.batch_sampler is None else loader.batch_sampler)
        seed = draw_seed(loader.generator)  # Even with no workers, so that their number changes no order.
        self._workers: Workers | None = None
        if not loader.num_workers:
            self._fetcher.restart()
            return
        kept = loader._workers
        self._workers = kept if kept and kept.stop.alive else Workers(loader, self._fetcher, seed)
        loader._workers = self._workers if loader.persistent_workers else None
        self._workers.start_epoch(self._keys, loader.prefetch_factor or 2)

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._workers is None:
            return self._fetcher.fetch(next(self._keys))
        try:
            return self._workers.next_batch()
        except StopIteration:
            if not self._loader.persistent_workers:
                self._workers.stop()
            raise


class DataLoader(Generic[_Sample]):
    """Batches of a dataset, made on the calling thread or by `num_workers` processes. They always come in
    order. `pin_memory` has no effect."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        if bool(shuffle) + (sampler is not None) + (batch_sampler is not None) + is_stream > 1:
            raise Error("DataLoader: shuffle, a sampler and an IterableDataset each fix the order; give one")
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise Error("DataLoader: a batch_sampler leaves no room for batch_size or drop_last")
        if batch_size is None and drop_last:
            raise Error("DataLoader: drop_last needs a batch_size")
        if num_workers < 0 or timeout < 0 or (prefetch_factor is not None and prefetch_factor < 1):
            raise Error(
                "DataLoader: num_workers and timeout must be at least 0, and prefetch_factor at least 1"
            )
        if not num_workers and (prefetch_factor or persistent_workers or multiprocessing_context):
            raise Error("DataLoader: prefetch_factor, persistent_workers and a context need num_workers")
        if is_stream:
            sampler = itertools.repeat(None)
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset = dataset
        self.batch_size, self.drop_last, self.shuffle = batch_size, drop_last, bool(shuffle)
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.generator = generator
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.persistent_workers, self.multiprocessing_context = persistent_workers, multiprocessing_context
        self.pin_memory = pin_memory
        self._workers: Workers | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in (
            "batch_size",
            "batch_sampler",
            "sampler",
            "drop_last",
            "dataset",
            "shuffle",
        ) and "_workers" in vars(self):
            raise Error(f"DataLoader: {name} cannot be changed; make another loader")
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "batch_sampler" not in state:  # It was pickled before loaders had workers.
            names = ("dataset", "batch_size", "shuffle", "sampler", "collate_fn", "drop_last", "generator")
            DataLoader.__init__(self, **{name: state.pop(name) for name in names})
        vars(self).update(state)

    def __len__(self) -> int:
        if not isinstance(self.dataset, IterableDataset):
            return len(self.sampler if self.batch_sampler is None else self.batch_sampler)
        return len(BatchSampler(self.dataset, self.batch_size or 1, self.drop_last))

    def __iter__(self) -> Iterator[Any]:
        return _Epoch(self)
