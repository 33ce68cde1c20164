"""Eager operators at the sizes in their samples, forward and backward, beside PyTorch and the roofline."""

import argparse
import importlib
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import ebb
from bench.timing import cpu_name, interleave

Call = Callable[[], object]


def sized_samples() -> dict[str, Any]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    samples = importlib.import_module("samples").all_samples()
    return {name: sample for name, sample in samples.items() if sample.bench}


def passes(library: Any, sample: Any) -> dict[str, Call]:
    """The forward pass and, if there is one, the backward pass alone."""
    call = sample.reference if library is torch and sample.reference else sample.call
    inputs = [library.tensor(array) for array in sample.arrays(sample.usual_dtype, shapes=sample.bench)]
    found: dict[str, Call] = {"forward": lambda: call(library, *inputs)}
    if sample.derivatives == 0:
        return found

    tracked = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    result = call(library, *tracked)
    outputs = [y for y in (result if isinstance(result, tuple | list) else [result]) if y.requires_grad]
    leaves, seeds = [x for x in tracked if x.requires_grad], [library.ones_like(y) for y in outputs]
    if outputs:
        found["backward"] = lambda: library.autograd.grad(
            outputs, leaves, seeds, retain_graph=True, allow_unused=True
        )
    return found


def roofline_seconds(call: Call) -> float:
    with ebb.profile() as profile:
        call()
    return float(sum(row["attainable_seconds"] for row in profile.to_dict()["operators"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="only the samples whose names contain one of these")
    parser.add_argument("--threads", type=int, default=ebb.get_num_threads())
    parser.add_argument("--only", choices=["forward", "backward"])
    parser.add_argument("--seconds", type=float, default=0.1, help="for each library and pass")
    options = parser.parse_args()
    samples = {
        name: x
        for name, x in sized_samples().items()
        if any(word in name for word in options.filters or [""])
    }
    if not samples:
        parser.error(f"no such sample; there are {', '.join(sized_samples())}")
    ebb.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)

    print(f"{cpu_name()}, --threads {options.threads}, PyTorch {torch.__version__}; microseconds per call")
    print(f"{'sample':<38}{'pass':<9}{'roofline':>10}{'ebb':>10}{'pytorch':>10}{'ratio':>7}  shapes")
    ratios = []
    for name, sample in samples.items():
        ours, theirs = passes(ebb, sample), passes(torch, sample)
        shapes = " ".join("x".join(map(str, shape)) or "1" for shape in sample.bench)
        for direction in (key for key in ours if key in theirs and options.only in (None, key)):
            times = interleave(
                {"ebb": ours[direction], "torch": theirs[direction]}, options.seconds, rounds=3
            )
            ratios.append(times["ebb"] / times["torch"])
            cells = "".join(
                f"{seconds * 1e6:10.1f}" for seconds in (roofline_seconds(ours[direction]), *times.values())
            )
            print(f"{name:<38}{direction:<9}{cells}{ratios[-1]:7.2f}  {shapes}", flush=True)
    if ratios:
        print(f"geometric mean of {len(ratios)} ratios: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
