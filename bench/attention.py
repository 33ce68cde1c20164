"""Attention as exporters write it, from short sequences and small heads to long ones, beside ONNX Runtime."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from bench.inference import load_ebb, load_onnxruntime
from bench.timing import cpu_name, interleave

# Batch, heads, queries, keys, and the size of a head.
SIZES = (
    (64, 8, 20, 20, 8),
    (4, 8, 79, 79, 15),
    (1, 12, 16, 16, 32),
    (8, 12, 64, 64, 32),
    (1, 12, 197, 197, 64),
    (1, 6, 1500, 1500, 64),
    (1, 6, 1, 1500, 64),
)

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
attention (float[b, l, {heads}, {depth}] q, float[b, s, {heads}, {depth}] k, float[b, s, {heads}, {depth}] v)
    => (float[b, l, {heads}, {depth}] y) <float scale = {{0.125}}> {{
    queries = Transpose <perm = [0, 2, 1, 3]> (q)
    keys = Transpose <perm = [0, 2, 3, 1]> (k)
    values = Transpose <perm = [0, 2, 1, 3]> (v)
    products = MatMul (queries, keys)
    scores = Mul (products, scale)
    weights = Softmax (scores)
    sums = MatMul (weights, values)
    y = Transpose <perm = [0, 2, 1, 3]> (sums)
}}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    random = np.random.default_rng(0)
    print(f"{cpu_name()}, {threads} threads")
    print(f"{'sizes':<28}{'Ebb, us':>10}{'ONNX Runtime':>14}{'lead':>7}{'GFLOP/s':>9}")
    for sizes in SIZES:
        batch, heads, queries, keys, depth = sizes
        lengths = {"q": queries, "k": keys, "v": keys}
        feeds = {
            name: random.standard_normal((batch, n, heads, depth), np.float32) for name, n in lengths.items()
        }
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "attention.onnx")
            onnx.save(onnx.parser.parse_model(GRAPH.format(heads=heads, depth=depth)), path)
            runs = {load: partial(load(path, threads), feeds) for load in (load_ebb, load_onnxruntime)}
            ours, theirs = interleave(runs, 0.5).values()
        speed = 4 * np.prod(sizes) / ours / 1e9
        print(f"{sizes!s:<28}{ours * 1e6:10.1f}{theirs * 1e6:14.1f}{theirs / ours:7.2f}{speed:9.0f}")


if __name__ == "__main__":
    main()
