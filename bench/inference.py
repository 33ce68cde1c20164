"""The suite of seven, beside ONNX Runtime and OpenVINO: each in float32, and otherwise as it comes."""

import argparse
import json
import math
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import ebb
from bench import models, published, zoo
from bench.timing import cpu_name, interleave, program

Case = models.Case | published.Case | zoo.Case
Run = Callable[[models.Feeds], Any]
# Seconds by (model, threads), and then by engine or "limit".
Results = dict[tuple[str, int], dict[str, float]]

TITLES = {"ebb": "Ebb", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


def load_ebb(path: Path, threads: int) -> Run:
    return ebb.load(path, threads=threads).run


def load_onnxruntime(path: Path, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return partial(onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run, None)


def load_openvino(path: Path, threads: int, shapes: dict[str, list[int]], precision: str = "f32") -> Run:
    # Importing OpenVINO's converter sends usage statistics. Only its runtime is needed.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape(shapes)  # It is fastest on fixed shapes.
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,  # Or it would ignore a second thread on a shared core.
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return partial(request.infer, share_inputs=True, share_outputs=True)


def distance(found: Any, expected: Any) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def measure(case: Case, threads: int, peers: list[str], seconds: float, rounds: int) -> dict[str, float]:
    """Seconds per run, by engine: infinite if it refuses the file. One that disagrees ends the benchmark."""
    feeds = case.feeds()
    shapes = {name: list(array.shape) for name, array in feeds.items()}
    loaders: dict[str, Callable[[Path, int], Run]] = {
        "onnxruntime": load_onnxruntime,
        "openvino": partial(load_openvino, shapes=shapes),
    }
    runs = {"ebb": load_ebb(case.path, threads)}
    for peer in peers:
        try:
            runs[peer] = loaders[peer](case.path, threads)
        except RuntimeError as refusal:
            print(f"{case.name}: {peer} cannot load it: {str(refusal).splitlines()[0]}")
    ours, *_ = runs["ebb"](feeds).values()
    tolerance = getattr(case, "tolerance", 1e-4)
    if peers and tolerance < math.inf:
        answers = {peer: runs[peer](feeds)[0] for peer in peers if peer in runs}
        for peer, theirs in answers.items():
            error = distance(ours, theirs)
            if error < tolerance:
                continue
            # ONNX Runtime is the reference, and on AVX2 OpenVINO can be about as far from it.
            if peer == "onnxruntime" or "onnxruntime" not in answers:
                sys.exit(f"{case.name}: Ebb differs from {peer} by {error:.1e}")
            apart = distance(answers["onnxruntime"], theirs)
            print(
                f"{case.name}: {peer} differs from Ebb by {error:.1e}, and from ONNX Runtime by {apart:.1e}"
            )
    calls = {engine: partial(run, feeds) for engine, run in runs.items()}
    return dict.fromkeys(peers, math.inf) | interleave(calls, seconds, rounds)


def core_flops_per_second() -> float:
    """The rate of fused multiply-adds that Ebb's calibration found."""
    model = Path(__file__).parents[1] / "examples/digits/digits.onnx"
    command = [program("cli/ebb"), "profile", str(model), "--threads=1", "--seconds=0.01", "--json"]
    return float(
        json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["limits"]["flops_per_second"]
    )


def core_seconds_at_limit(case: Case, rate: float) -> float:
    """For the multiply-adds that the model defines. Winograd's method needs fewer, so it can pass this."""
    shapes = {name: array.shape for name, array in case.feeds().items()}
    macs = ebb.load(case.path).cost(shapes)["total"]["macs"]
    return math.nan if macs is None else float(2 * macs / rate)


def mean_lead(results: Results, threads: int, peers: list[str], without: str | None = None) -> float:
    """The geometric mean of the faster peer's time over Ebb's."""
    return statistics.geometric_mean(
        min(times[peer] for peer in peers) / times["ebb"]
        for (model, count), times in results.items()
        if count == threads and not (without and model.startswith(without))
    )


def plot(results: Results, engines: list[str], title: str, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(name for name, _ in results))
    counts = sorted({count for _, count in results})
    figure = Figure(figsize=(8, 1.4 + 0.45 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(counts), sharex=True, sharey=True, squeeze=False)[0]
    colours = {"ebb": "tab:blue", "onnxruntime": "tab:orange", "openvino": "silver"}
    height = 0.8 / len(engines)
    for axes, threads in zip(panels, counts, strict=True):
        for index, engine in enumerate(engines):
            shares = [
                100 * results[name, threads]["limit"] / results[name, threads][engine] for name in names
            ]
            places = np.arange(len(names)) + (index + 0.5) * height - 0.4
            axes.barh(places, shares, height, color=colours[engine], label=TITLES[engine])
        axes.axvline(100, color="black", linestyle="--", linewidth=1, label="FMA limit")
        axes.set_title(f"{threads} thread{'s' * (threads > 1)}", fontsize="medium")
        axes.set_xlabel("speed, in percent of the FMA limit")
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    panels[-1].legend(loc="upper right", frameon=False)
    figure.suptitle(title)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ebb"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def compare(suite: Sequence[Case], held_out: Sequence[Case], description: str | None) -> None:
    """Times those cases of `suite` that the command line chooses."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("filters", nargs="*", help="only the cases whose names contain one of these")
    parser.add_argument("--held-out", action="store_true", help="models of other families instead")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--peers", nargs="*", choices=["onnxruntime", "openvino"])
    parser.add_argument(
        "--quick", action="store_true", help="short rounds, and by default ONNX Runtime alone"
    )
    parser.add_argument("--json", type=Path, help="also write the seconds to this file")
    parser.add_argument("--plot", type=Path, help="also draw the speeds in this SVG or PNG file")
    options = parser.parse_args()
    peers = options.peers
    if peers is None:
        peers = ["onnxruntime"] if options.quick else ["onnxruntime", "openvino"]
    suite = held_out if options.held_out else suite
    cases = [case for case in suite if any(word in case.name for word in options.filters or [""])]
    if not cases:
        parser.error(f"no such case; there are {', '.join(case.name for case in suite)}")
    seconds, rounds = (0.15, 3) if options.quick else (1.4, 7)

    print(", ".join([cpu_name(), *(f"{peer} {version(peer)}" for peer in peers)]))
    print("Median milliseconds per run; in brackets, Ebb's time over the peer's.")
    print(f"{'model':<16}{'threads':>8}{'limit':>10}{'ebb':>10}" + "".join(f"{peer:>18}" for peer in peers))
    rate = core_flops_per_second()
    results: Results = {}
    for case in cases:
        at_limit = core_seconds_at_limit(case, rate)
        for threads in options.threads:
            times = {"limit": at_limit / threads} | measure(case, threads, peers, seconds, rounds)
            ours = "".join(f"{times[key] * 1e3:10.3f}" for key in ("limit", "ebb"))
            rivals = (f"{times[peer] * 1e3:11.3f} ({times['ebb'] / times[peer]:.2f})" for peer in peers)
            print(f"{case.name:<16}{threads:>8}{ours}{''.join(rivals)}", flush=True)
            results[case.name, threads] = times
    print(f"The limit is the model's multiply-adds at {rate / 1e9:.0f} GFLOP/s a core.")
    recommenders = sum(case.name.startswith("recommender") for case in cases)
    for threads in options.threads if peers else []:
        line = (
            f"{threads} thread(s): {mean_lead(results, threads, peers):.2f} times as fast as the faster peer"
        )
        if 0 < recommenders < len(cases):
            line += f"; without the recommender, {mean_lead(results, threads, peers, 'recommender'):.2f}"
        print(line)
    if options.json:
        rows = [
            {
                "model": model,
                "threads": threads,
                "seconds": {key: times[key] for key in times if math.isfinite(times[key])},
            }
            for (model, threads), times in results.items()
        ]
        options.json.write_text(json.dumps({"version": 1, "cpu": cpu_name(), "results": rows}, indent=1))
    if options.plot:
        plot(
            results,
            ["ebb", *peers],
            f"Float32 inference on {cpu_name()}, {ebb.instruction_set()}",
            options.plot,
        )


def main() -> None:
    compare(models.SUITE, zoo.HELD_OUT, __doc__)


if __name__ == "__main__":
    main()
