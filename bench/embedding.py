"""Bag lookups and sparse Adagrad beside PyTorch, on a table far larger than the cache."""

import argparse
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import ebb
from bench.timing import cpu_name, interleave

BAGS, BAG_LENGTH = 2048, 20


def batches(lib: Any, rows: int) -> Callable[[], tuple[Any, Any]]:
    """Ids and offsets: so many that no row is still cached when its turn comes again."""
    ids = np.random.default_rng(0).integers(rows, size=(100, BAGS * BAG_LENGTH))
    offsets = lib.arange(BAGS) * BAG_LENGTH
    return itertools.cycle([(lib.from_numpy(batch), offsets) for batch in ids]).__next__


def lookups(table: Any, storage: str) -> dict[str, Callable[[], object]]:
    """PyTorch gets a table of its own, made as its users would make it."""
    ours = ebb.quantize_rows(table) if storage == "uint8" else table.to(getattr(ebb, storage))
    theirs = torch.from_numpy(ours.numpy()).clone()
    our_batch, their_batch = batches(ebb, len(table)), batches(torch, len(table))

    def with_ebb() -> Any:
        ids, offsets = our_batch()
        return ebb.nn.functional.embedding_bag(ids, ours, offsets, mode="sum")

    def with_torch() -> Any:
        ids, offsets = their_batch()
        if storage == "uint8":
            return torch.ops.quantized.embedding_bag_byte_rowwise_offsets(theirs, ids, offsets)
        return torch.nn.functional.embedding_bag(ids, theirs, offsets, mode="sum")

    np.testing.assert_allclose(with_ebb().numpy(), with_torch().numpy(), rtol=2e-3, atol=1e-4)
    return {"ebb": with_ebb, "torch": with_torch}


def training(
    lib: Any, rows: int, width: int, rowwise: bool = False, **options: str
) -> dict[str, Callable[[], object]]:
    """The optimiser alone, which reuses a few gradients in turn, and a whole step."""
    bag = lib.nn.EmbeddingBag(rows, width, mode="sum", sparse=True, **options)
    optimizer = lib.optim.Adagrad(bag.parameters(), **({"rowwise": True} if rowwise else {}))
    batch, upstream = batches(lib, rows), lib.randn(BAGS, width)

    def backward() -> Any:
        optimizer.zero_grad()
        bag(*batch()).backward(upstream)
        return bag.weight.grad

    def whole() -> None:
        backward()
        optimizer.step()

    def alone() -> None:
        bag.weight.grad = next(gradients)
        optimizer.step()

    if options:
        return {"whole": whole}
    gradients = itertools.cycle([backward() for _ in range(16)])
    return {"alone": alone, "whole": whole}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="lookups, training or both")
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=1.0)
    options = parser.parse_args()
    rows, width = options.rows, options.width
    torch.sparse.check_sparse_tensor_invariants.disable()

    def report(name: str, contestants: dict[str, Callable[[], object]]) -> None:
        for threads in (1, 2):
            ebb.set_num_threads(threads)
            torch.set_num_threads(threads)
            times = interleave(contestants, options.seconds)
            rival = (
                f"{times['torch'] * 1e3:10.2f}{times['torch'] / times['ebb']:9.2f}"
                if "torch" in times
                else ""
            )
            print(f"{name:<36}{threads:>8}{times['ebb'] * 1e3:10.2f}{rival}", flush=True)

    print(
        f"{cpu_name()}, torch {torch.__version__}. A table of {rows} x {width}; {BAGS} bags of {BAG_LENGTH}."
    )
    print(f"{'median milliseconds':<36}{'threads':>8}{'ebb':>10}{'torch':>10}{'speed-up':>9}")
    if "lookups" in (options.parts or ["lookups"]):
        table = ebb.randn(rows, width)
        for storage in ("float32", "float16", "uint8"):
            report(f"sum of bags, {storage}", lookups(table, storage))
        del table
    if "training" in (options.parts or ["training"]):
        ours, theirs = training(ebb, rows, width), training(torch, rows, width)
        report("Adagrad step", {"ebb": ours["alone"], "torch": theirs["alone"]})
        report("forward, backward and step", {"ebb": ours["whole"], "torch": theirs["whole"]})
        del ours, theirs
        for storage in ("float32", "float16", "uint8"):
            report(
                f"the same, row-wise, {storage}",
                {"ebb": training(ebb, rows, width, True, storage=storage)["whole"]},
            )


if __name__ == "__main__":
    main()
