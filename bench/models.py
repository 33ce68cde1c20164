"""The reference models as ONNX files, fetched or exported once into a cache, and inputs for them.

`python -m bench.models [NAME...]` fills the cache and prints the paths.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ebb" / "models"

# Where each model's files come from: as published, or from one of PyTorch's exporters. The first is timed.
EXPORTERS = ("torchscript", "dynamo")
SOURCES = {
    "recommender": EXPORTERS,
    "minilm": ("published", *EXPORTERS),
    "mobilenetv2": EXPORTERS,
    "resnet18": EXPORTERS,
    "resnet50": EXPORTERS,
    "gpt2": EXPORTERS,
}
_TEXT = ("minilm", "gpt2")


def feeds(name: str, batch: int = 1, length: int = 16, seed: int = 0) -> Feeds:
    """Seeded inputs. In a batch of texts, every row but the first ends in padding."""
    random = np.random.default_rng(seed)
    if name == "recommender":
        dense = random.standard_normal((batch, 13), np.float32)
        return {"dense": dense, "ids": random.integers(0, 10_000, (batch, 26))}
    if name not in _TEXT:
        return {"image": random.standard_normal((batch, 3, 224, 224), np.float32)}
    ids = random.integers(1000, 30_000, (batch, length))
    lengths = np.append(length, random.integers(1, length + 1, batch - 1))
    text = {"input_ids": ids, "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64)}
    return text | {"token_type_ids": np.zeros_like(ids)} if name == "minilm" else text


def path(name: str, source: str | None = None) -> Path:
    """The model's file, which is made if the cache lacks it."""
    source = source or SOURCES[name][0]
    if source == "published":
        return cached(name, source, partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    return cached(name, source, partial(_export_reference, name, source))


def cached(name: str, source: str, make: Callable[[Path], None]) -> Path:
    target = CACHE / f"{name}.{source}.onnx"
    if not target.exists():
        print(f"making {target}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            draft = Path(folder) / target.name
            make(draft)
            # The model goes last, so that it never exists without its side file.
            for file in sorted(Path(folder).iterdir(), key=lambda file: file == draft):
                file.replace(CACHE / file.name)
    return target


def download(repository: str, file: str, target: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), target)


def export(
    network: Any,
    example: Feeds,
    open_axes: dict[str, dict[int, str]],
    outputs: Sequence[str],
    exporter: str,
    target: Path,
) -> None:
    import torch

    inputs = tuple(map(torch.from_numpy, example.values()))
    options: dict[str, Any]
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": [open_axes[key] for key in example], "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": open_axes, "opset_version": 17}
    with torch.no_grad():
        torch.onnx.export(network, inputs, target, input_names=[*example], output_names=[*outputs], **options)


def _export_reference(name: str, exporter: str, target: Path) -> None:
    from bench import networks

    example = feeds(name, batch=2)
    axes = {0: "batch_size", 1: "sequence_length"} if name in _TEXT else {0: "batch_size"}
    open_axes = dict.fromkeys([*example, "output"], axes)
    export(networks.build(name), example, open_axes, ["output"], exporter, target)


@dataclass(frozen=True)
class Case:
    """A model at one input size."""

    name: str
    model: str
    batch: int = 1
    length: int = 16

    @property
    def path(self) -> Path:
        return path(self.model)

    @property
    def flags(self) -> list[str]:
        """What tells the `ebb` command these sizes."""
        length = ["--dim", f"sequence_length={self.length}"] if self.model in _TEXT else []
        return ["--dim", f"batch_size={self.batch}", *length]

    def feeds(self) -> Feeds:
        return feeds(self.model, self.batch, self.length)


SUITE = (
    Case("recommender-1", "recommender"),
    Case("recommender-64", "recommender", batch=64),
    Case("minilm-16", "minilm"),
    Case("minilm-128", "minilm", length=128),
    Case("mobilenetv2", "mobilenetv2"),
    Case("resnet18", "resnet18"),
    Case("resnet50", "resnet50"),
)

if __name__ == "__main__":
    for model in sys.argv[1:] or SOURCES:
        for origin in SOURCES[model]:
            print(path(model, origin))
