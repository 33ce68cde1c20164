"""Trains a DLRM-style click model on generated data, exports it, and serves the file.

python examples/recommendation/clicks.py [--storage uint8] [--output clicks.onnx]
"""

import argparse
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ebb
from ebb import Tensor, nn

DENSE, FIELDS, HISTORY, ROWS, WIDTH = 4, 6, 5, 2000, 16
Batch = dict[str, NDArray[Any]]


class Clicks:
    """Visitors whose clicks follow a hidden rule: field 0 is a user, and field 1 an item to suit them."""

    def __init__(self, seed: int = 0) -> None:
        self.random = np.random.default_rng(seed)
        self.tastes, self.traits = self.random.standard_normal((2, ROWS, 2))
        self.appeal, self.keenness = self.random.standard_normal((2, ROWS))

    def draw(self, count: int) -> tuple[Batch, NDArray[Any], NDArray[Any]]:
        """Features, clicks, and the true odds behind those. A few ids are far more common than the rest."""
        dense = self.random.standard_normal((count, DENSE), np.float32)
        ids, history = (
            (ROWS * self.random.random((count, n)) ** 4).astype(np.int64) for n in (FIELDS, HISTORY)
        )
        suits = (self.tastes[ids[:, 0]] * self.traits[ids[:, 1]]).sum(1)
        logits = dense[:, 0] + suits + self.appeal[ids[:, 2]] + 2 * self.keenness[history].mean(1) - 1
        clicks = self.random.random(count) < 1 / (1 + np.exp(-logits))
        return {"dense": dense, "ids": ids, "history": history}, clicks.astype(np.float32), logits


class Ranker(nn.Module):
    """Every feature becomes a vector, and the vectors meet in dot products."""

    def __init__(self, storage: str) -> None:
        super().__init__()
        names = [*(f"field {i}" for i in range(FIELDS)), "history"]
        self.tables = nn.ModuleList(
            nn.EmbeddingBag(ROWS, WIDTH, sparse=True, storage=storage, name=name) for name in names
        )
        for table in self.tables:
            start = ebb.randn(ROWS, WIDTH) / 20
            table.load_state_dict({"weight": ebb.quantize_rows(start) if storage == "uint8" else start})
        self.bottom = nn.Sequential(nn.Linear(DENSE, 32), nn.ReLU(), nn.Linear(32, WIDTH))
        self.top = nn.Sequential(nn.Linear(WIDTH + (len(names) + 1) ** 2, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, dense: Tensor, ids: Tensor, history: Tensor) -> Tensor:
        features = self.bottom(dense)
        bags = [*ids.split(1, dim=1), history]
        vectors = ebb.stack(
            [features, *(table(bag) for table, bag in zip(self.tables, bags, strict=True))], 1
        )
        logits: Tensor = self.top(ebb.cat([features, (vectors @ vectors.mT).flatten(1)], 1))
        return logits.squeeze(1)


def auc(scores: NDArray[Any], clicks: NDArray[Any]) -> float:
    """The chance that a click is ranked above a visit without one."""
    ranks = scores.argsort().argsort()[clicks == 1]
    return float((ranks.mean() - (len(ranks) - 1) / 2) / (len(clicks) - len(ranks)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--storage", choices=["float32", "float16", "uint8"], default="float32")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--output", default="clicks.onnx")
    options = parser.parse_args()

    data, model = Clicks(), Ranker(options.storage)
    layers = [*model.bottom.parameters(), *model.top.parameters()]
    tables = model.tables.parameters()
    groups: list[dict[str, object]] = [{"params": tables, "rowwise": True}, {"params": layers}]
    optimizer = ebb.optim.Adagrad(groups, lr=0.05)
    for step in range(1, options.steps + 1):
        batch, clicks, _ = data.draw(256)
        logits = model(*map(ebb.from_numpy, batch.values()))
        loss = nn.functional.binary_cross_entropy_with_logits(logits, ebb.from_numpy(clicks))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 300 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    batch, clicks, truth = data.draw(20_000)
    examples = tuple(map(ebb.from_numpy, batch.values()))
    axes = {name: {0: "batch"} for name in batch}
    ebb.export(
        model, examples, options.output, input_names=[*batch], output_names=["logit"], dynamic_axes=axes
    )

    served = ebb.load(options.output)
    scores = served.run(batch)["logit"]
    print(f"held-out AUC {auc(scores, clicks):.3f}; the hidden rule itself gets {auc(truth, clicks):.3f}")
    print(
        f"served and trained scores differ by {np.abs(scores - model(*examples).detach().numpy()).max():.1e}"
    )
    request = {name: array[:64] for name, array in batch.items()}
    start = time.perf_counter()
    for _ in range(1000):
        served.run(request)
    print(f"{(time.perf_counter() - start) * 1000:.0f} microseconds to rank 64 candidates")


if __name__ == "__main__":
    main()
