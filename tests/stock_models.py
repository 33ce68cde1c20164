"""Tiny models in the folders that exporters make, and data of the kinds that people have."""

import csv
import json
import random
import warnings

import numpy as np
import onnxruntime
import torch
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn

TOPICS = {
    "billing": ["invoice", "refund", "charge", "card"],
    "delivery": ["parcel", "late", "courier", "address"],
    "account": ["password", "login", "locked", "email"],
}
FILLERS = ["the", "my", "is", "was", "please", "help", "again", "today"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "unused", *FILLERS]
VOCABULARY += [word for words in TOPICS.values() for word in words] + [f"rare{i}" for i in range(50)]
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
WIDTH, POSITIONS = 16, 300
COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


class Encoder(nn.Module):
    """One layer of BERT. With `classes`, it is a classifier of its first token."""

    def __init__(self, classes=0, masking="sum", dropout=None):
        super().__init__()
        self.dropout = dropout
        self.words = nn.Embedding(len(VOCABULARY), WIDTH)
        self.position_embeddings = nn.Embedding(POSITIONS, WIDTH)
        self.segments = nn.Embedding(2, WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.classifier = nn.Linear(WIDTH, classes) if classes else None
        self.masking, self.distances = masking, nn.Embedding(8, 2) if masking == "learnt bias" else None

    def dropped(self, x, place):
        return nn.functional.dropout(x, 1e-9) if place == self.dropout else x

    def forward(self, ids, mask, segments):
        rows, length = ids.shape
        x = self.words(ids) + 0.2 * self.position_embeddings(torch.arange(length)) + self.segments(segments)
        x = self.dropped(x, "embeddings")
        q, k, v = self.qkv(x).reshape(rows, length, 3, 2, WIDTH // 2).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(2, 3) * 0.35
        if self.distances:
            places = torch.arange(length)
            scores = scores + self.distances((places - places[:, None]).clamp(-4, 3) + 4).permute(2, 0, 1)
        if self.masking == "fill":
            scores = scores.masked_fill(mask[:, None, None] == 0, -1e30)
        else:
            scores = scores + (1 - mask[:, None, None].float()) * -1e30
        x = x + (self.dropped(scores.softmax(-1), "scores") @ v).transpose(1, 2).reshape(rows, length, WIDTH)
        x = self.norm(x + self.down(nn.functional.gelu(self.up(x))))
        return self.classifier(x[:, 0]) if self.classifier else x


def tokenizer():
    made = Tokenizer(models.WordLevel({word: i for i, word in enumerate(VOCABULARY)}, "[UNK]"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    made.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return made


def _export(network, example, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network.eval(), example, path, dynamo=False, **options)
    return network


def write_encoder(folder, classes=0, axes=(0, 1), length=5, opset=14, masking="sum", network=None):
    """`axes` are those that stay open. Returns the network."""
    torch.manual_seed(0)
    example = tuple(torch.ones(2, length, dtype=torch.int64) for _ in INPUTS)
    network = _export(
        network or Encoder(classes, masking),
        example,
        folder / "onnx/model.onnx",
        input_names=INPUTS,
        output_names=["logits" if classes else "hidden"],
        dynamic_axes={name: {axis: ("batch", "length")[axis] for axis in axes} for name in INPUTS},
        opset_version=opset,
    )
    # As on the hub, the stored tokenizer cuts and pads to less than the model takes.
    stored = tokenizer()
    stored.enable_truncation(8)
    stored.enable_padding(length=8)
    stored.save(str(folder / "tokenizer.json"))
    return network


def write_classifier(folder):
    """A convolutional network of seven classes. Returns its layers before the last linear one."""
    torch.manual_seed(0)
    body = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    _export(
        nn.Sequential(body, nn.Linear(8, 7), nn.Softmax(1)),
        (torch.zeros(1, 3, 12, 12),),
        folder / "model.onnx",
        input_names=["pixel_values"],
        dynamic_axes={"pixel_values": {0: "batch", 2: "height", 3: "width"}},
    )
    config = {"size": {"shortest_edge": 16}, "crop_size": {"height": 12, "width": 12}, "do_center_crop": True}
    config |= {"resample": 2, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.25, 0.3]}
    (folder / "preprocessor_config.json").write_text(json.dumps(config))
    return body


def tickets(count, seed=0, longest=12):
    """Pairs of a text and its topic."""
    draw = random.Random(seed)
    rows = []
    for i in range(count):
        topic = list(TOPICS)[i % 3]
        words = draw.choices(TOPICS[topic], k=2) + draw.choices(FILLERS, k=draw.randint(1, longest - 2))
        rows.append((" ".join(draw.sample(words, len(words))), topic))
    return rows


def write_table(path, rows, header=("text", "label")):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_pictures(folder, count):
    """Noisy colours of many sizes, in a subfolder for each. Returns their paths and classes."""
    draw = np.random.default_rng(0)
    written = []
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True)
        for i in range(count):
            pixels = colour + draw.integers(-40, 40, (*draw.integers(14, 40, 2), 3))
            Image.fromarray(pixels.astype(np.uint8)).save(path := folder / name / f"{i}.png")
            written.append((path, name))
    return written


def feeds_for(texts, length=None):
    padding = tokenizer()
    padding.enable_padding(length=length)
    encodings = padding.encode_batch(texts)
    fields = ("ids", "attention_mask", "type_ids")
    return {
        name: np.array([getattr(e, field) for e in encodings])
        for name, field in zip(INPUTS, fields, strict=True)
    }


def first_output(path, feeds):
    """By another engine."""
    return onnxruntime.InferenceSession(path).run(None, feeds)[0]
