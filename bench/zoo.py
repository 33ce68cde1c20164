"""Pretrained models of families that the suite lacks, cached like its own, and inputs for them.

`python -m bench.zoo [NAME...]` fills the cache and prints the paths.
"""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from bench import models
from bench.models import Feeds


def _text(random: Generator, batch: int, length: int) -> Feeds:
    """Every row but the first ends in padding."""
    lengths = np.append(length, random.integers(1, length + 1, batch - 1))
    mask = np.arange(length) < lengths[:, None]
    return {"input_ids": random.integers(1000, 30_000, mask.shape), "attention_mask": mask.astype(np.int64)}


def _translation(random: Generator, batch: int, source: int, target: int) -> Feeds:
    return _text(random, batch, source) | {"decoder_input_ids": random.integers(0, 30_000, (batch, target))}


def _continuation(random: Generator, batch: int, past: int, new: int) -> Feeds:
    """For SmolLM2's 30 layers, each with three heads of 64 in its cache."""
    names = [f"past_key_values.{layer}.{kind}" for layer in range(30) for kind in ("key", "value")]
    return {
        "input_ids": random.integers(1000, 30_000, (batch, new)),
        "attention_mask": np.ones((batch, past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new), (batch, 1)),
    } | {name: random.standard_normal((batch, 3, past, 64), np.float32) for name in names}


def _image(random: Generator, batch: int, height: int, width: int) -> Feeds:
    return {"pixel_values": random.standard_normal((batch, 3, height, width), np.float32)}


def _spectrogram(random: Generator, batch: int, tokens: int) -> Feeds:
    features = random.uniform(-1, 1, (batch, 80, 3000)).astype(np.float32)
    return {"input_features": features, "decoder_input_ids": random.integers(0, 50_000, (batch, tokens))}


def _waveform(random: Generator, batch: int, samples: int) -> Feeds:
    return {"input_values": random.standard_normal((batch, samples), np.float32)}


def _phonemes(random: Generator, length: int) -> Feeds:
    """The scales turn both sources of noise off."""
    ids, scales = random.integers(1, 100, (1, length)), np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([length]), "scales": scales}


@dataclass(frozen=True)
class Entry:
    repository: str  # On huggingface.co.
    origin: str  # The file in it, or the class of `transformers` that is exported.
    sources: tuple[str, ...]
    inputs: Callable[..., Feeds]
    # Arguments of `inputs`. The first are timed, and the second are the exporter's example.
    sizes: list[tuple[int, ...]]
    open_axes: dict[str, dict[int, str]] = field(default_factory=dict)
    outputs: tuple[str, ...] = ("logits",)


_BATCH = {0: "batch"}
_TOKENS = dict.fromkeys(["input_ids", "attention_mask"], _BATCH | {1: "length"})
_TARGET = {"decoder_input_ids": _BATCH | {1: "target"}}
_PIXELS = {"pixel_values": _BATCH | {2: "height", 3: "width"}}

ZOO = {
    "distilbert": Entry(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
        ("dynamo",),
        _text,
        [(1, 64), (3, 17), (1, 1)],
        _TOKENS,
    ),
    "mpnet": Entry(
        "sentence-transformers/all-mpnet-base-v2",
        "AutoModel",
        ("torchscript",),
        _text,
        [(1, 64), (3, 17), (1, 1)],
        _TOKENS,
        ("last_hidden_state",),
    ),
    "smollm2": Entry(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "AutoModelForCausalLM",
        ("torchscript",),
        _continuation,
        [(1, 64, 1)],
    ),
    "t5": Entry(
        "google-t5/t5-small",
        "AutoModelForSeq2SeqLM",
        models.EXPORTERS,
        _translation,
        [(1, 64, 16), (3, 17, 5), (1, 150, 1)],
        _TOKENS | _TARGET,
    ),
    "dinov2": Entry(
        "facebook/dinov2-small",
        "AutoModel",
        models.EXPORTERS,
        _image,
        [(1, 224, 224), (2, 70, 98), (1, 131, 45)],
        _PIXELS,
        ("last_hidden_state",),
    ),
    "detr": Entry(
        "facebook/detr-resnet-50",
        "AutoModelForObjectDetection",
        ("torchscript",),
        _image,
        [(1, 320, 320), (2, 96, 128), (1, 201, 167)],
        _PIXELS,
        ("logits", "pred_boxes"),
    ),
    "whisper": Entry(
        "openai/whisper-tiny",
        "AutoModelForSpeechSeq2Seq",
        ("dynamo",),
        _spectrogram,
        [(1, 8), (2, 3), (1, 1)],
        {"input_features": _BATCH} | _TARGET,
    ),
    "wav2vec2": Entry(
        "facebook/wav2vec2-base-960h",
        "AutoModelForCTC",
        ("torchscript",),
        _waveform,
        [(1, 32_000), (2, 4001), (1, 400)],
        {"input_values": _BATCH | {1: "samples"}},
    ),
    "piper": Entry(
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        ("published",),
        _phonemes,
        [(50,), (13,), (3,)],
    ),
}


def feeds(name: str, sizes: tuple[int, ...], seed: int = 0) -> Feeds:
    return ZOO[name].inputs(np.random.default_rng(seed), *sizes)


def path(name: str, source: str | None = None) -> Path:
    """The model's file, which is made if the cache lacks it."""
    entry = ZOO[name]
    source = source or entry.sources[0]
    if source == "published":
        return models.cached(name, source, partial(models.download, entry.repository, entry.origin))
    return models.cached(name, source, partial(_export, name, source))


def _export(name: str, exporter: str, target: Path) -> None:
    entry = ZOO[name]
    if entry.inputs is _continuation:
        script = Path(__file__).parents[1] / "examples/text_generation/export.py"
        subprocess.run([sys.executable, script, entry.repository, target], check=True)
        return

    from bench import networks

    example = feeds(name, entry.sizes[1])
    network = networks.Pretrained(entry.origin, entry.repository, [*example], entry.outputs).eval()
    models.export(network, example, entry.open_axes, entry.outputs, exporter, target)


@dataclass(frozen=True)
class Case:
    """A model at its first size."""

    name: str

    @property
    def path(self) -> Path:
        return path(self.name)

    def feeds(self) -> Feeds:
        return feeds(self.name, ZOO[self.name].sizes[0])


# These show whether speed on the suite carries over to other families.
HELD_OUT = tuple(map(Case, ["t5", "dinov2", "detr", "whisper", "piper"]))

if __name__ == "__main__":
    for model in sys.argv[1:] or ZOO:
        for origin in ZOO[model].sources:
            print(path(model, origin))
