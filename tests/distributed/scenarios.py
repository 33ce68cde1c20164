"""What each rank runs. Every rank works out the expected result by itself."""

import contextlib
import itertools
import os
import sys
import time

import numpy as np

import ebb
from ebb import distributed as dist
from ebb import nn
from ebb.nn.parallel import DistributedDataParallel

dist.init(timeout=120)
RANK, SIZE = dist.get_rank(), dist.get_world_size()
DTYPES = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]


def gathered(x):
    every = [ebb.zeros_like(x) for _ in range(SIZE)]
    dist.all_gather(every, x)
    return every


def collectives():
    values = np.random.default_rng(0).integers(0, 4, (SIZE, SIZE, 3, 2))
    for name in DTYPES:
        truth = values > 0 if name == "bool" else values

        def mine(piece=0, name=name):
            return ebb.tensor(values[RANK, piece].T.copy()).to(getattr(ebb, name)).T

        def check(x, expected, name=name):
            np.testing.assert_array_equal(x.double().numpy(), expected > 0 if name == "bool" else expected)

        for op, reduce in zip(dist.ReduceOp, (np.sum, np.prod, np.min, np.max), strict=True):
            x, y = mine(), mine()
            first = dist.all_reduce(x, op, async_op=True)
            dist.reduce_scatter(y, [mine(piece) for piece in range(SIZE)], op)
            assert first.is_completed()
            check(x, reduce(truth[:, 0], axis=0))
            check(y, reduce(truth[:, RANK], axis=0))
        dist.broadcast(x := mine(), SIZE - 1)
        check(x, truth[-1, 0])
        check(ebb.stack(gathered(mine())), truth[:, 0])
    dist.all_reduce(large := ebb.arange(1_000_001))
    assert (large == SIZE * ebb.arange(1_000_001)).all()
    dist.all_reduce(ebb.zeros(0))
    dist.barrier()


def past_32_bits():
    x = ebb.ones(2**31 + 5, dtype=ebb.uint8)
    dist.all_reduce(x)
    assert x.amin().item() == x.amax().item() == SIZE


def sampler():
    share = dist.DistributedSampler(range(10 * SIZE - 1), seed=3)
    first = ebb.cat(gathered(ebb.tensor(list(share)))).tolist()
    assert sorted(set(first)) == list(range(10 * SIZE - 1))
    share.set_epoch(1)
    assert ebb.cat(gathered(ebb.tensor(list(share)))).tolist() != first
    assert list(dist.DistributedSampler(range(7), 3, 1, shuffle=False, drop_last=True)) == [1, 4]


class Network(nn.Module):
    """A sparse table, shared reversible blocks, a recomputed layer, and parameters that ranks skip."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(20, 16, sparse=True)
        shared = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
        self.blocks = nn.ReversibleSequence([(shared, shared), (nn.Linear(8, 8), shared)])
        self.head, self.rare, self.idle = nn.Linear(16, 1), nn.Linear(16, 1), nn.Linear(2, 2)

    def forward(self, ids, is_rare):
        x = self.blocks(self.table(ids))
        y = ebb.utils.checkpoint.checkpoint(self.head, x)
        return (y + self.rare(x) if is_rare else y).square().mean()


def flat(module):
    return ebb.cat([x.detach().flatten() for x in module.parameters()])


def narrow_tables():
    batches = ebb.tensor(np.random.default_rng(0).integers(0, 9, (3, SIZE, 4, 2)))
    for storage, sparse in itertools.product(("float16", "uint8"), (False, True)):
        ebb.manual_seed(RANK)
        bag = nn.EmbeddingBag(9, 5, mode="sum", sparse=sparse, storage=storage)
        model, optimizer = DistributedDataParallel(bag), ebb.optim.Adagrad(bag.parameters(), 0.1)
        for batch in batches:
            optimizer.zero_grad()
            model(batch[RANK]).sum().backward()
            counts = np.bincount(batch.numpy().ravel(), minlength=9)
            assert bag.weight.grad.is_sparse == sparse
            assert bag.weight.grad.to_dense().tolist() == [[count / SIZE] * 5 for count in counts]
            optimizer.step()
            assert all((theirs == bag.weight).all() for theirs in gathered(bag.weight.detach()))


def equals_one_process():
    batches = ebb.tensor(np.random.default_rng(0).integers(0, 20, (6, SIZE, 5)))
    ebb.manual_seed(0)
    alone = Network()
    optimizer = ebb.optim.SGD(alone.parameters(), lr=0.02)
    for step, batch in enumerate(batches):
        optimizer.zero_grad()
        (sum(alone(ids, step == rank + 1) for rank, ids in enumerate(batch)) / SIZE).backward()
        optimizer.step()

    ebb.manual_seed(RANK)
    model = DistributedDataParallel(Network(), bucket_cap_mb=1e-4)
    for step, batch in enumerate(batches):
        if step == 3:
            saved, model = model.state_dict(), DistributedDataParallel(Network(), bucket_cap_mb=1e-4)
            model.load_state_dict(saved)
        optimizer = ebb.optim.SGD(model.parameters(), lr=0.02)
        optimizer.zero_grad(set_to_none=step != 4)
        model(batch[RANK], step == RANK + 1).backward()
        assert model.module.idle.weight.grad is None
        optimizer.step()
    error = ((flat(model) - flat(alone)).norm() / flat(alone).norm()).item()
    print(f"{SIZE} ranks: {error:.1e} from one process")
    assert error < 1e-5
    assert all(ebb.equal(theirs, flat(model)) for theirs in gathered(flat(model)))


def buffers_follow_rank_zero():
    model = DistributedDataParallel(nn.BatchNorm1d(1, momentum=0.5))
    for _ in range(2):
        model(ebb.tensor([[1.0], [3.0]]) + 4 * RANK).sum().backward()
    assert model.module.running_mean.item() == 0.5 * 1 + 0.5 * (2 + 4 * RANK)


def uneven_inputs():
    for counts, period, by_all in [
        ((5, 2, 0, 3), 1, True),
        ((0, 4, 1, 6), 1, False),
        ((3, 6, 0, 4), 2, True),
        ((0, 6, 4, 2), 3, False),
    ]:
        data = np.random.default_rng(1).standard_normal((SIZE, 6, 3)).astype("f4")
        weight, pending = np.ones(3), np.zeros((SIZE, 3))
        for step in range(max(counts[:SIZE])):
            active = [rank for rank in range(SIZE) if step < counts[rank]]
            for rank in active:
                pending[rank] += 2 * (weight @ data[rank, step]) * data[rank, step]
            if (step + 1) % period == 0:
                weight = weight - 0.1 * pending[active].sum(0) / (SIZE if by_all else len(active))
                pending[:] = 0

        layer = nn.Linear(3, 1, bias=False)
        nn.init.ones_(layer.weight)
        model = DistributedDataParallel(layer)
        optimizer = ebb.optim.SGD(model.parameters(), lr=0.1)
        with model.join(divide_by_initial_world_size=by_all):
            for step in range(counts[RANK]):
                syncs = (step + 1) % period == 0
                with contextlib.nullcontext() if syncs else model.no_sync():
                    model(ebb.tensor(data[RANK, step])).square().sum().backward()
                if syncs:
                    optimizer.step()
                    optimizer.zero_grad()
        np.testing.assert_allclose(layer.weight.detach().numpy()[0], weight, rtol=1e-5, atol=1e-6)


def hooks():
    def signs(calls, bucket):
        calls.append(bucket.index)
        return dist.all_reduce(bucket.buffer, async_op=True).then(
            lambda: bucket.buffer.copy_(bucket.buffer.sign())
        )

    x = 1 + 2**-9 + 2**-13
    for hook, expected in [
        (dist.allreduce_hook, x),
        (dist.fp16_compress_hook, 1 + 2**-9),
        (dist.bf16_compress_hook, 1),
        (signs, 1),
    ]:
        model, calls = DistributedDataParallel(nn.Linear(1, 1, bias=False)), []
        model.register_comm_hook(calls, hook)
        model(ebb.tensor([x])).backward()
        assert model.module.weight.grad.item() == expected
    assert calls == [0]


def cores_are_shared():
    assert ebb.get_num_threads() <= max(1, len(os.sched_getaffinity(0)) // SIZE)


def different_models():
    DistributedDataParallel(nn.Linear(2, 3 + RANK))


def different_calls():
    dist.all_reduce(ebb.zeros(2 + RANK))


def compiled_step():
    model = DistributedDataParallel(nn.Linear(2, 1))
    ebb.compile_step(model, lambda x: model(x).sum(), ebb.optim.SGD(model.parameters()))(ebb.ones(2))


def early_exit():
    if RANK == 0:
        dist.barrier()


def stall():
    dist.init(timeout=0.5)
    time.sleep(100 * RANK)
    dist.barrier()


for scenario in sys.argv[1:]:
    globals()[scenario]()
