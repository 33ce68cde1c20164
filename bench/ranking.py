"""A second ranking model beside ONNX Runtime, and what a second thread gives a model of small towers."""

import argparse
import io
import itertools
import warnings
from functools import partial

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

import ebb
from bench.models import Feeds
from bench.timing import cpu_name, interleave


def layers(*widths: int) -> nn.Sequential:
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*(part for pair in pairs for part in (nn.Linear(*pair), nn.ReLU())))


class DeepAndCross(nn.Module):
    """Unlike the suite's recommender: tables of several sizes and widths, pooled histories, a scale for each
    number, concatenation instead of a stack, and cross layers instead of dot products."""

    def __init__(self) -> None:
        super().__init__()
        widths = [8, 16, 24] * 4
        self.tables = nn.ModuleList(nn.Embedding(1000 * (i + 1), width) for i, width in enumerate(widths))
        self.histories = nn.ModuleList(nn.Embedding(50_000, 16) for _ in range(4))
        self.scales = nn.Parameter(torch.rand(10))
        width = sum(widths) + 4 * 16 + 10
        self.crosses = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 32), nn.Linear(32, width)) for _ in range(2)
        )
        self.deep = layers(width, 128, 64)
        self.score = nn.Linear(width + 64, 1)

    def forward(self, numbers: Tensor, ids: Tensor, histories: Tensor) -> Tensor:
        parts = [torch.stack([torch.tanh(x * self.scales[i]) for i, x in enumerate(numbers.unbind(1))], 1)]
        parts += [table(ids[:, i]) for i, table in enumerate(self.tables)]
        parts += [table(bag).mean(1) for table, bag in zip(self.histories, histories.unbind(1), strict=True)]
        crossed = features = torch.cat(parts, 1)
        for cross in self.crosses:
            crossed = features * cross(crossed) + crossed
        return torch.sigmoid(self.score(torch.cat([crossed, self.deep(features)], 1)))

    @staticmethod
    def feeds(batch: int) -> Feeds:
        random = np.random.default_rng(0)
        return {
            "numbers": random.standard_normal((batch, 10), np.float32),
            "ids": random.integers(1000, size=(batch, 12)),
            "histories": random.integers(50_000, size=(batch, 4, 20)),
        }


class Towers(nn.Module):
    """Eight independent networks, each too small to share between threads."""

    def __init__(self) -> None:
        super().__init__()
        self.towers = nn.ModuleList(layers(64, 96, 96, 96, 96, 16) for _ in range(8))

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([tower(x) for tower, x in zip(self.towers, features.unbind(1), strict=True)], 1)

    @staticmethod
    def feeds(batch: int) -> Feeds:
        return {"features": np.random.default_rng(0).standard_normal((batch, 8, 64), np.float32)}


def exported(network: DeepAndCross | Towers) -> bytes:
    feeds, file = network.feeds(2), io.BytesIO()
    examples = tuple(map(torch.from_numpy, feeds.values()))
    axes = {name: {0: "batch"} for name in feeds}
    with warnings.catch_warnings(action="ignore"):
        export = partial(torch.onnx.export, input_names=[*feeds], dynamic_axes=axes, dynamo=False)
        export(network.eval(), examples, file)  # type: ignore[arg-type]
    return file.getvalue()


def measure(source: bytes, feeds: Feeds, seconds: float) -> dict[tuple[str, int], float]:
    runs = {}
    for threads in (1, 2):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        theirs, ours = onnxruntime.InferenceSession(source, options), ebb.load(source, threads)
        (found,), (expected,) = ours.run(feeds).values(), theirs.run(None, feeds)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
        runs["ebb", threads] = partial(ours.run, feeds)
        runs["onnxruntime", threads] = partial(theirs.run, None, feeds)
    return interleave(runs, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0)
    seconds = parser.parse_args().seconds
    torch.manual_seed(0)
    print(f"{cpu_name()}, onnxruntime {onnxruntime.__version__}. Median microseconds at one and two threads.")
    print(f"{'model':<14}{'batch':>6}{'ebb':>16}{'gain':>6}{'onnxruntime':>16}{'speed-up':>14}")
    for network, sizes in ((DeepAndCross(), (1, 64)), (Towers(), (1, 8, 32))):
        source = exported(network)
        for batch in sizes:
            times = measure(source, network.feeds(batch), seconds)
            (one, two), (rival_one, rival_two) = (
                [times[name, n] * 1e6 for n in (1, 2)] for name in ("ebb", "onnxruntime")
            )
            print(
                f"{type(network).__name__:<14}{batch:>6}{one:8.1f}{two:8.1f}{one / two:6.2f}"
                f"{rival_one:8.1f}{rival_two:8.1f}{rival_one / one:7.2f}{rival_two / two:7.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
