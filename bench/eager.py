"""Tiny additions, `glu` and awkward layouts, from Python, beside PyTorch."""

import argparse
import functools
import timeit
from collections.abc import Callable
from typing import Any

import torch

import ebb
from bench.timing import cpu_name, interleave

GLU_WIDTHS = (10, 100, 1_000, 10_000)


def cases(library: Any) -> dict[str, tuple[str, dict[str, Any], int]]:
    """Each is a statement, its variables, and how many times to run it between two looks at the clock."""
    tiny = {"torch": library, "a": library.ones(4), "b": library.ones(4)}
    found = {
        "a + b, 4 elements": ("a + b", tiny, 1000),
        "add(a, b), 4 elements": ("torch.add(a, b)", tiny, 1000),
    }
    for n in GLU_WIDTHS:
        variables = {
            "glu": library.nn.functional.glu,
            "x": library.randn(128, n),
            "leaf": library.randn(128, n, requires_grad=True),
            "gradient": library.randn(128, n // 2),
        }
        count = max(1, 1000 // n)
        found[f"glu (128, {n})"] = ("glu(x)", variables, count)
        found[f"glu (128, {n}) and backward"] = ("glu(leaf).backward(gradient)", variables, count)
    awkward = {
        "points": library.randn(50_000, 3),
        "offset": library.randn(3),
        "square": library.randn(512, 512),
        "last_maps": library.randn(1, 7, 7, 2048).permute(0, 3, 1, 2),
        "maps": (maps := library.randn(32, 16, 16, 32).permute(0, 3, 1, 2).requires_grad_()),
        "gradient": library.ones_like(maps),
        "batch_norm": library.nn.functional.batch_norm,
    }
    for name, statement in {
        "add, rows of 3": "points + offset",
        "add, one transposed": "square + square.T",
        "global pool, channels last": "last_maps.mean((2, 3))",
        "batch norm and backward": "batch_norm(maps, None, None, training=True).backward(gradient)",
    }.items():
        found[name] = (statement, awkward, 1)
    return found


def repeated(statement: str, variables: dict[str, Any], count: int) -> Callable[[], float]:
    return functools.partial(timeit.Timer(statement, globals=variables).timeit, count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=ebb.get_num_threads())
    parser.add_argument("--seconds", type=float, default=0.2, help="for each library and case")
    options = parser.parse_args()
    ebb.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)

    print(f"{cpu_name()}, --threads {options.threads}, PyTorch {torch.__version__}; microseconds per call")
    print(f"{'':<32}{'ebb':>10}{'pytorch':>10}{'speed-up':>10}")
    ours, theirs = cases(ebb), cases(torch)
    for name, (_, _, count) in ours.items():
        seconds = interleave(
            {"ebb": repeated(*ours[name]), "torch": repeated(*theirs[name])}, options.seconds
        )
        a, b = (1e6 * seconds[key] / count for key in ("ebb", "torch"))
        print(f"{name:<32}{a:>10.2f}{b:>10.2f}{b / a:>10.2f}")


if __name__ == "__main__":
    main()
