"""Time and peak memory against depth: stored, checkpointed and reversed, in Ebb, PyTorch and RevLib.

Every method computes the same two-stream network, each in a process of its own. They take turns.
"""

import argparse
import ctypes
import importlib
import importlib.metadata
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from bench.timing import cpu_name, program, settle

METHODS = [
    "Ebb residual",
    "Ebb checkpoint",
    "Ebb store",
    "Ebb recompute",
    "Ebb reverse",
    "PyTorch residual",
    "PyTorch checkpoint",
    "RevLib reverse",
]


class Network(NamedTuple):
    stream: tuple[int, ...]
    depths: tuple[int, ...]


NETWORKS = {
    "transformer": Network((8, 256, 256), (6, 24, 48)),
    "linear-32": Network((16384, 32), (4, 32, 256)),
    "linear-256": Network((2048, 256), (4, 32, 256)),
    "linear-4096": Network((128, 4096), (4, 32)),  # Depth 256 takes minutes: ask for it with --depths.
}


class Result(NamedTuple):
    forward: float
    step: float
    mebibytes: float


TITLES = (
    "Forward, seconds",
    "Forward and backward, seconds",
    "Peak memory beyond weights and gradients, MiB",
)


def transformer_block(library: Any, width: int, heads: int = 4) -> tuple[Any, Any]:
    nn = library.nn

    class Attention(nn.Module):  # type: ignore[misc, name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.norm, self.qkv, self.out = (
                nn.LayerNorm(width),
                nn.Linear(width, 3 * width),
                nn.Linear(width, width),
            )

        def forward(self, x: Any) -> Any:
            q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            return self.out(mixed.transpose(1, 2).flatten(2))

    mlp = nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GLU(), nn.Linear(2 * width, width)
    )
    return Attention(), mlp


def make_blocks(library: Any, network: str, depth: int) -> list[tuple[Any, Any]]:
    width = NETWORKS[network].stream[-1]
    if network == "transformer":
        return [transformer_block(library, width) for _ in range(depth)]
    f, g = library.nn.Linear(width, width), library.nn.Linear(width, width)
    for layer in (f, g):
        layer.weight.data /= depth  # Or the streams would grow past float32.
    return [(f, g)] * depth


def assemble(library: Any, method: str, blocks: Sequence[tuple[Any, Any]]) -> Callable[[Any], Any]:
    maker, mode = method.split()
    if maker == "RevLib":
        modules = [module for block in blocks for module in block]
        return importlib.import_module("revlib").ReversibleSequential(*modules, split_dim=-1)  # type: ignore[no-any-return]
    if mode not in ("residual", "checkpoint"):
        return library.nn.ReversibleSequence(blocks, memory=mode)  # type: ignore[no-any-return]
    checkpoint = importlib.import_module(f"{library.__name__}.utils.checkpoint").checkpoint

    def block(f: Any, g: Any, x1: Any, x2: Any) -> tuple[Any, Any]:
        y1 = x1 + f(x2)
        return y1, x2 + g(y1)

    def forward(x: Any) -> Any:
        streams = x.chunk(2, -1)
        for f, g in blocks:
            streams = (
                block(f, g, *streams)
                if mode == "residual"
                else checkpoint(block, f, g, *streams, use_reentrant=False)
            )
        return library.cat(streams, -1)

    return forward


def resident_mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


class Contestant:
    """Lives in a worker process."""

    current: "Contestant"

    def __init__(self, method: str, network: str, depth: int, threads: int) -> None:
        self.library = importlib.import_module("ebb" if method.startswith("Ebb") else "torch")
        self.library.set_num_threads(threads)
        self.library.manual_seed(0)
        self.net = assemble(self.library, method, make_blocks(self.library, network, depth))
        *outer, width = NETWORKS[network].stream
        self.shape = (*outer, 2 * width)
        self.step((*[1] * len(outer), 2 * width))  # Allocates the gradients, which later steps add to.
        if method.startswith("Ebb"):
            self.library.release_memory()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        self.baseline = resident_mebibytes("VmRSS")
        Contestant.current = self

    def step(self, shape: Sequence[int]) -> tuple[float, float]:
        x = self.library.randn(shape, requires_grad=True)
        start = time.perf_counter()
        loss = self.net(x).norm()
        middle = time.perf_counter()
        loss.backward()
        return middle - start, time.perf_counter() - start


def take_turn() -> Result:
    self = Contestant.current
    times = self.step(self.shape)
    settle()
    return Result(*times, resident_mebibytes("VmHWM") - self.baseline)


def compare(methods: Sequence[str], network: str, depth: int, threads: int, rounds: int) -> dict[str, Result]:
    """The first round faults memory in, and its times count only if it is the only one."""
    turns: dict[str, list[Result]] = {method: [] for method in methods}
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {
            method: stack.enter_context(
                ProcessPoolExecutor(1, spawn, Contestant, (method, network, depth, threads))
            )
            for method in methods
        }
        for _ in range(rounds):
            for method, worker in workers.items():
                turns[method].append(worker.submit(take_turn).result())
    return {
        method: Result(
            statistics.median(result.forward for result in results[1:] or results),
            statistics.median(result.step for result in results[1:] or results),
            results[-1].mebibytes,
        )
        for method, results in turns.items()
    }


def table(results: dict[int, dict[str, Result]], measure: int) -> str:
    rows = [[TITLES[measure], *(f"depth {depth}" for depth in results)], ["---"] + ["---:"] * len(results)]
    digits = 0 if Result._fields[measure] == "mebibytes" else 3
    for method in next(iter(results.values())):
        rows.append([method, *(f"{found[method][measure]:.{digits}f}" for found in results.values())])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(results: dict[int, dict[str, Result]], measure: int, network: str, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    colours = {"Ebb": "tab:blue", "PyTorch": "tab:red", "RevLib": "tab:green"}
    styles = {"residual": "s:", "checkpoint": "^--", "store": "x:", "recompute": "v--", "reverse": "o-"}
    for method in next(iter(results.values())):
        maker, mode = method.split()
        values = [found[method][measure] for found in results.values()]
        axes.plot(list(results), values, styles[mode], color=colours[maker], label=method)
    axes.set(
        title=f"{network}: {TITLES[measure].lower().replace('mib', 'MiB')}",
        xlabel="blocks",
        xticks=list(results),
    )
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ebb"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--depths", nargs="+", type=int, help="instead of each network's own")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument(
        "--output", type=Path, default=Path(program("reversible")), help="folder for the report"
    )
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    peers = {"torch": "PyTorch", "revlib": "RevLib"}
    versions = [f"{name} {importlib.metadata.version(package)}" for package, name in peers.items()]
    report = [f"{cpu_name()}, {options.threads} threads, {', '.join(versions)}"]
    print(report[0])
    for network in options.networks:
        results = {
            depth: compare(options.methods, network, depth, options.threads, options.rounds)
            for depth in options.depths or NETWORKS[network].depths
        }
        report.append(f"## {network}: streams of {' x '.join(map(str, NETWORKS[network].stream))}")
        print(f"\n{report[-1]}")
        for measure, name in enumerate(Result._fields):
            picture = f"{network}-{name}.svg"
            plot(results, measure, network, options.output / picture)
            report += [table(results, measure), f"![{TITLES[measure]}]({picture})"]
            print(f"\n{report[-2]}", flush=True)
    (options.output / "report.md").write_text("\n\n".join(report) + "\n")
    print(f"\nThe tables and plots are in {options.output}")


if __name__ == "__main__":
    main()
