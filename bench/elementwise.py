"""`glu`, tiny additions and awkward layouts, from Python, beside PyTorch."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import ebb
from bench.timing import cpu_name, interleave

# Reading the clock costs as much as the smallest calls do, so calls are timed in groups.
CALLS = 10


def cases(library: Any) -> dict[str, Callable[[], object]]:
    functional = library.nn.functional

    def tensor(*shape: int) -> Any:
        return library.tensor(np.random.default_rng(0).standard_normal(shape, np.float32))

    def with_backward(function: Callable[[Any], Any], x: Any) -> Callable[[], object]:
        leaf, seed = x.detach().requires_grad_(), function(x)
        return lambda: function(leaf).backward(seed)

    tiny, points, offset, square = tensor(4), tensor(50_000, 3), tensor(3), tensor(512, 512)
    maps, last_maps = tensor(32, 16, 16, 32).permute(0, 3, 1, 2), tensor(1, 7, 7, 2048).permute(0, 3, 1, 2)
    found: dict[str, Callable[[], object]] = {"add, 4 elements": lambda: tiny + tiny}
    for n in (10, 100, 1_000, 10_000):
        found[f"glu 128x{n}"] = partial(functional.glu, tensor(128, n))
        found[f"glu 128x{n}, with backward"] = with_backward(functional.glu, tensor(128, n))
    return found | {
        "add, rows of 3": lambda: points + offset,
        "add, one transposed": lambda: square + square.T,
        "global pool, channels last": lambda: last_maps.mean((2, 3)),
        "batch norm, channels last, with backward": with_backward(
            lambda x: functional.batch_norm(x, None, None, training=True), maps
        ),
    }


def repeated(call: Callable[[], object]) -> None:
    for _ in range(CALLS):
        call()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=ebb.get_num_threads())
    parser.add_argument("--seconds", type=float, default=0.1, help="for each library and case")
    options = parser.parse_args()
    ebb.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)

    print(f"{cpu_name()}, --threads {options.threads}, PyTorch {torch.__version__}; microseconds per call")
    print(f"{'case':<42}{'ebb':>10}{'pytorch':>10}{'ratio':>7}")
    theirs = cases(torch)
    for name, call in cases(ebb).items():
        rivals = {"ebb": partial(repeated, call), "torch": partial(repeated, theirs[name])}
        ours, peer = (seconds / CALLS * 1e6 for seconds in interleave(rivals, options.seconds, 3).values())
        print(f"{name:<42}{ours:10.2f}{peer:10.2f}{ours / peer:7.2f}", flush=True)


if __name__ == "__main__":
    main()
