"""Real models give ONNX Runtime's answers."""

import numpy as np
import onnxruntime
import pytest

import ebb
from bench import models

FILES = [(name, source) for name, sources in models.SOURCES.items() for source in sources]
# (batch, length). The first comes again at the end, to catch anything left over from another shape.
SIZES = {
    "recommender": [(1, 1), (64, 1), (7, 1)],
    "minilm": [(1, 16), (1, 128), (3, 37), (8, 5), (1, 1)],
    "gpt2": [(1, 16), (2, 33), (1, 1)],
}


@pytest.mark.parametrize("optimize", [True, False], ids=["optimised", "plain"])
@pytest.mark.parametrize(("name", "source"), FILES)
def test_agrees_with_onnx_runtime(name, source, optimize):
    path = models.path(name, source)
    model, reference = ebb.load(path, optimize=optimize), onnxruntime.InferenceSession(path)
    sizes = SIZES.get(name, [(1, 1), (2, 1)])
    for seed, (batch, length) in enumerate([*sizes, sizes[0]]):
        feeds = models.feeds(name, batch, length, seed)
        for found, expected in zip(model.run(feeds).values(), reference.run(None, feeds), strict=True):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            assert np.linalg.norm(found - expected) <= 1e-4 * np.linalg.norm(expected), (batch, length)


@pytest.mark.parametrize("case", models.SUITE, ids=lambda case: case.name)
def test_every_thread_count_gives_the_same_bits(case):
    runs = [ebb.load(case.path, threads=threads).run(case.feeds()) for threads in (1, 2, 3)]
    assert len({b"".join(x.tobytes() for x in outputs.values()) for outputs in runs}) == 1
