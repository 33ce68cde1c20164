"""Time and memory to load long graphs: ten times the nodes should take about ten times as much."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

ROUNDS = 5

# Each graph repeats its steps. "." is the result so far, "x" the input, and "w" a weight of the step's own.
GRAPHS: dict[str, list[tuple[str, ...]]] = {
    "elementwise": [("Add", ".", "w"), ("Relu", "."), ("Mul", ".", "x"), ("Tanh", ".")],
    "layers": [("MatMul", ".", "w"), ("Add", ".", "x"), ("Relu", "."), ("Softmax", ".")],
    "views": [("Transpose", "."), ("Neg", "."), ("Transpose", "."), ("Identity", ".")],
}

# The high-water mark in /proc starts afresh in a new program, which getrusage's does not.
MEASURE = """
import json, re, sys, time, ebb
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
before, start = peak(), time.perf_counter()
model = ebb.load(sys.argv[1])
print(json.dumps([time.perf_counter() - start, peak() - before]))
"""


def long_graph(steps: list[tuple[str, ...]], count: int) -> bytes:
    nodes, weights = [], []
    for i in range(count):
        kind, *operands = steps[i % len(steps)]
        names = {".": f"v{i - 1}" if i else "x", "x": "x", "w": f"w{i}"}
        nodes.append(helper.make_node(kind, [names[operand] for operand in operands], [f"v{i}"]))
        if "w" in operands:
            weights.append(numpy_helper.from_array(np.full((4, 4), i, np.float32), f"w{i}"))
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", 4]) for n in ("x", f"v{count - 1}"))
    graph = helper.make_graph(nodes, "long", [x], [y], weights)
    return bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString())


def load_once(path: Path) -> list[float]:
    done = subprocess.run([sys.executable, "-c", MEASURE, path], stdout=subprocess.PIPE, check=True)
    return list(json.loads(done.stdout))


def measure(models: list[bytes]) -> list[list[float]]:
    """The seconds and MiB of each model, as medians of interleaved rounds."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{i}.onnx" for i in range(len(models))]
        for path, model in zip(paths, models, strict=True):
            path.write_bytes(model)
        rounds = [[load_once(path) for path in paths] for _ in range(ROUNDS)]
    return list(np.median(rounds, axis=0).tolist())


def main() -> None:
    print(f"{'graph':12} {'10,000 nodes':>18} {'100,000 nodes':>18} {'ratios':>12}")
    for name, steps in GRAPHS.items():
        small, large = measure([long_graph(steps, count) for count in (10_000, 100_000)])
        cells = " ".join(f"{seconds:7.3f} s {mib:4.0f} MiB" for seconds, mib in (small, large))
        print(f"{name:12} {cells} {large[0] / small[0]:6.1f} {large[1] / small[1]:5.1f}", flush=True)


if __name__ == "__main__":
    main()
