"""The suite of seven, beside ONNX Runtime and OpenVINO: each in float32, and otherwise as it comes."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import ebb
from bench import models, zoo
from bench.timing import cpu_name, interleave

Run = Callable[[models.Feeds], Any]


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


def measure(
    case: models.Case | zoo.Case, threads: int, peers: list[str], seconds: float, rounds: int
) -> dict[str, float]:
    """Seconds per run, by engine. An engine that disagrees with Ebb ends the benchmark."""
    feeds = case.feeds()
    shapes = {name: list(array.shape) for name, array in feeds.items()}
    loaders: dict[str, Callable[[Path, int], Run]] = {
        "ebb": load_ebb,
        "onnxruntime": load_onnxruntime,
        "openvino": partial(load_openvino, shapes=shapes),
    }
    runs = {engine: loaders[engine](case.path, threads) for engine in ["ebb", *peers]}
    ours, *_ = runs["ebb"](feeds).values()
    for peer in peers:
        theirs = runs[peer](feeds)[0]
        error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        if not error < 1e-4:
            sys.exit(f"{case.name}: Ebb differs from {peer} by {error:.1e}")
    return interleave({engine: partial(run, feeds) for engine, run in runs.items()}, seconds, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="only the cases whose names contain one of these")
    parser.add_argument("--held-out", action="store_true", help="five models of other families instead")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--peers", nargs="*", choices=["onnxruntime", "openvino"])
    parser.add_argument(
        "--quick", action="store_true", help="short rounds, and by default ONNX Runtime alone"
    )
    parser.add_argument("--json", type=Path, help="also write the seconds to this file")
    options = parser.parse_args()
    peers = options.peers
    if peers is None:
        peers = ["onnxruntime"] if options.quick else ["onnxruntime", "openvino"]
    suite: Sequence[models.Case | zoo.Case] = zoo.HELD_OUT if options.held_out else models.SUITE
    cases = [case for case in suite if any(word in case.name for word in options.filters or [""])]
    if not cases:
        parser.error(f"no such case; there are {', '.join(case.name for case in suite)}")
    seconds, rounds = (0.15, 3) if options.quick else (1.4, 7)

    print(", ".join([cpu_name(), *(f"{peer} {version(peer)}" for peer in peers)]))
    print("Median milliseconds per run; in brackets, Ebb's time over the peer's.")
    print(f"{'model':<16}{'threads':>8}{'ebb':>10}" + "".join(f"{peer:>18}" for peer in peers))
    results = []
    for case in cases:
        for threads in options.threads:
            times = measure(case, threads, peers, seconds, rounds)
            rivals = (f"{times[peer] * 1e3:11.3f} ({times['ebb'] / times[peer]:.2f})" for peer in peers)
            print(f"{case.name:<16}{threads:>8}{times['ebb'] * 1e3:10.3f}{''.join(rivals)}", flush=True)
            results.append({"model": case.name, "threads": threads, "seconds": times})
    if options.json:
        options.json.write_text(json.dumps({"version": 1, "cpu": cpu_name(), "results": results}, indent=1))


if __name__ == "__main__":
    main()
