"""Several processes that work together, over Open MPI. Every rank makes the same calls in the same order."""

import os
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from datetime import timedelta
from enum import IntEnum

from ebb import _ebb
from ebb._ebb import Tensor, Work, get_rank, get_world_size
from ebb._types import Error

__all__ = [
    "DistributedSampler",
    "GradBucket",
    "ReduceOp",
    "Work",
    "all_gather",
    "all_reduce",
    "allreduce_hook",
    "barrier",
    "bf16_compress_hook",
    "broadcast",
    "destroy_process_group",
    "fp16_compress_hook",
    "get_rank",
    "get_world_size",
    "init",
    "init_process_group",
    "is_available",
    "is_initialized",
    "reduce_scatter",
]


class ReduceOp(IntEnum):
    SUM = 0
    PRODUCT = 1
    MIN = 2
    MAX = 3


def init(timeout: float | timedelta = 600) -> None:
    """Joins the other ranks; without `mpirun` there are none. A rank that waits `timeout` seconds raises."""
    _ebb.init_world(timeout.total_seconds() if isinstance(timeout, timedelta) else timeout)


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
) -> None:
    """`init`, with PyTorch's arguments. Ranks meet through `mpirun`, and must be the ones that are named."""
    if backend not in (None, "gloo", "mpi"):
        raise Error(f"init_process_group: the backend {backend!r} is not supported; ranks use only CPUs")
    init(timeout or 600)
    for name, given, actual in (("world_size", world_size, get_world_size()), ("rank", rank, get_rank())):
        if (expected := int(os.environ.get(name.upper(), actual)) if given < 0 else given) != actual:
            raise Error(
                f"init_process_group: {name} is {actual}, not {expected}; start the ranks with mpirun"
            )


def destroy_process_group() -> None:
    """Waits for the other ranks. They stay joined until the process ends."""
    barrier()


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return _ebb.has_world()


def _finish(work: Work, async_op: bool) -> Work | None:
    if async_op:
        return work
    work.wait()
    return None


def barrier(*, async_op: bool = False) -> Work | None:
    return _finish(_ebb.barrier_async(), async_op)


def broadcast(tensor: Tensor, src: int, *, async_op: bool = False) -> Work | None:
    return _finish(_ebb.broadcast_async(tensor, src), async_op)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, *, async_op: bool = False) -> Work | None:
    return _finish(_ebb.all_reduce_async(tensor, int(ReduceOp(op))), async_op)


def all_gather(tensor_list: Sequence[Tensor], tensor: Tensor, *, async_op: bool = False) -> Work | None:
    return _finish(_ebb.all_gather_async(tensor_list, tensor), async_op)


def reduce_scatter(
    output: Tensor, input_list: Sequence[Tensor], op: ReduceOp = ReduceOp.SUM, *, async_op: bool = False
) -> Work | None:
    return _finish(_ebb.reduce_scatter_async(output, input_list, int(ReduceOp(op))), async_op)


@dataclass(frozen=True)
class GradBucket:
    """Gradients that are reduced together. `buffer` holds this rank's, not yet divided."""

    index: int
    buffer: Tensor
    divisor: float


def allreduce_hook(state: object, bucket: GradBucket) -> Work:
    return _ebb.allreduce_hook(bucket.buffer, bucket.divisor)


def fp16_compress_hook(state: object, bucket: GradBucket) -> Work:
    return _ebb.fp16_compress_hook(bucket.buffer, bucket.divisor)


def bf16_compress_hook(state: object, bucket: GradBucket) -> Work:
    return _ebb.bf16_compress_hook(bucket.buffer, bucket.divisor)


class DistributedSampler:
    """This rank's share of a dataset's indices. Call `set_epoch` before each epoch for a new order."""

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.dataset = dataset
        self.num_replicas = get_world_size() if num_replicas is None else num_replicas
        self.rank = get_rank() if rank is None else rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self._length = len(self._indices())

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def _indices(self) -> list[int]:
        seed = (self.seed + self.epoch) % 2**64 if self.shuffle else None
        return _ebb.shard(len(self.dataset), self.rank, self.num_replicas, seed, self.drop_last)

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices())

    def __len__(self) -> int:
        return self._length
