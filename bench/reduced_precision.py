"""Int8 files beside ONNX Runtime, and bfloat16 beside OpenVINO: time, and error against float32."""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import ebb
from bench import inference, models, timing

CASES = [case for case in models.SUITE if case.name in ("minilm-128", "resnet50")]


def quantized(case: models.Case) -> Path:
    """Calibrated on seeded inputs for a convolutional model, and dynamic otherwise."""
    path = models.CACHE / f"{case.model}.int8.onnx"
    if not path.exists():
        with tempfile.TemporaryDirectory() as folder:
            np.savez(f"{folder}/data.npz", allow_pickle=False, **models.feeds(case.model, 24, seed=1))
            flags = case.flags if case.model == "minilm" else ["--data", f"{folder}/data.npz"]
            command = [timing.program("cli/ebb"), "quantize", str(case.path), "--output", str(path), *flags]
            subprocess.run(command, check=True, capture_output=True)
    return path


def compare(title: str, rivals: dict[str, Callable[[], Any]], expected: Any) -> None:
    seconds = timing.interleave(rivals, 0.5, rounds=3)
    errors = {
        name: np.linalg.norm(run() - expected) / np.linalg.norm(expected) for name, run in rivals.items()
    }
    print(
        title,
        *(f"{name} {seconds[name] * 1e3:.2f} ms, error {errors[name]:.3f}" for name in rivals),
        sep="; ",
    )


def measure(case: models.Case, threads: int) -> None:
    feeds = case.feeds()

    def first_output(model: ebb.Model) -> Any:
        return next(iter(model.run(feeds).values()))

    expected = first_output(ebb.load(case.path))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(quantized(case), options)
    ours = partial(first_output, ebb.load(quantized(case), threads))
    compare(
        f"{case.name}, {threads} threads, int8",
        {"Ebb": ours, "ONNX Runtime": lambda: session.run(None, feeds)[0]},
        expected,
    )

    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        return print("This CPU has no bfloat16 instructions, so their speed is not measured.")
    theirs = inference.load_openvino(
        case.path, threads, {key: [*x.shape] for key, x in feeds.items()}, "bf16"
    )
    ours = partial(first_output, ebb.load(case.path, threads, precision="bf16"))
    compare(
        f"{case.name}, {threads} threads, bf16",
        {"Ebb": ours, "OpenVINO": lambda: theirs(feeds)[0]},
        expected,
    )


def main() -> None:
    print(f"{timing.cpu_name()}, ONNX Runtime {onnxruntime.__version__}, OpenVINO {version('openvino')}")
    for model in CASES:
        for count in (1, 2):
            measure(model, count)


if __name__ == "__main__":
    main()
