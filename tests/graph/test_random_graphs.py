"""Optimised against plain against ONNX Runtime. EBB_RANDOM_GRAPHS=20000 gives the long run."""

import os

import numpy as np
import onnxruntime
import pytest

import ebb
from random_graphs import RandomGraph

COUNT = int(os.environ.get("EBB_RANDOM_GRAPHS", 400))


def reference(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options).run(None, feeds)


def check(seed):
    graph = RandomGraph(seed)
    model = graph.model.SerializeToString()
    expected = reference(model, graph.feeds)
    for optimize in (False, True):
        found = ebb.load(model, optimize=optimize, threads=1 + seed % 3).run(graph.feeds)
        for (name, actual), wanted in zip(found.items(), expected, strict=True):
            assert actual.shape == wanted.shape, f"{name}, {optimize=}"
            # Terms are near one in size, so a result that cancels to nothing is held to their rounding.
            scale = max(np.linalg.norm(wanted), 0.1 * np.sqrt(wanted.size))
            assert np.linalg.norm(actual - wanted) <= 1e-4 * scale, f"{name}, {optimize=}"


@pytest.mark.parametrize("first", range(0, COUNT, 100))
def test_random_graphs_agree(first):
    for seed in range(first, first + 100):
        try:
            check(seed)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
