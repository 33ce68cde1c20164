"""`ebb run --text` and `ebb run --image`, for a file that `ebb train` gave a head."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ebb._commands import printable
from ebb._model import Model, load
from ebb._tuning.encoder import IDS, MASK, POSITIONS, SEGMENTS, Encoder, roles_of, tokenizing_bytes
from ebb._tuning.examples import HEAD_KEY, HEAD_VERSION
from ebb._tuning.labels import BadExample
from ebb._tuning.model_files import ModelFiles
from ebb._tuning.preprocessing import Preprocessing, decoding_bytes
from ebb._tuning.request import MIB, Request
from ebb._tuning.tables import tidy
from ebb._types import Error

_REPORT_VERSION = 1
_MOST_CLASSES_SHOWN = 10

# The name of each example, and its row of each input.
Examples = Iterator[tuple[str, list[NDArray[Any]]]]


def _texts(request: Request, model: Model, head: dict[str, Any]) -> Examples:
    count = head["texts"]
    if len(request.text) % count:
        raise Error(f"{request.model} was trained on pairs of texts, so give --text twice")
    encoder = Encoder(model.metadata["tokenizer"], request.model, head["max_length"])
    roles = roles_of([each.name for each in model.inputs])
    fixed_length = model.inputs[roles.index(IDS)].shape[1]
    for first in range(0, len(request.text), count):
        texts = request.text[first : first + count]
        ((encoding, full_length),) = encoder.encode([[tidy(text) for text in texts]])
        if full_length:
            finding = f"text {first + 1} has {full_length}, and the model takes {encoder.limit} tokens"
            if not head["cuts"]:
                raise Error(finding)
            print(f"note: {finding}; it is cut, as such texts were in training", file=sys.stderr)
        if isinstance(fixed_length, int):
            encoding.pad(fixed_length, pad_id=encoder.padding_id)
        rows = {IDS: encoding.ids, MASK: encoding.attention_mask, SEGMENTS: encoding.type_ids}
        rows[POSITIONS] = range(len(encoding))
        yield " | ".join(texts), [np.array(rows[role]) for role in roles]


def _images(request: Request, model: Model) -> Examples:
    preprocessing = Preprocessing(**json.loads(model.metadata["preprocessing"]))
    for path in request.image:
        try:
            yield path, [preprocessing.read(path)]
        except BadExample as fault:
            raise Error(f"{path}: {fault}") from None


def _reading_bytes(request: Request) -> int:
    if request.text:
        return tokenizing_bytes(len(ModelFiles(request).signature.metadata.get("tokenizer", "").encode()))
    try:
        return max(map(decoding_bytes, request.image)) + 32 * MIB  # With Pillow, and the resized image.
    except BadExample as fault:
        raise Error(f"--image: {fault}") from None


def _load(request: Request) -> Model:
    """The model gets what --memory leaves beside Python and its libraries."""
    limit = None
    if request.memory is not None:
        request.require_memory(_reading_bytes(request), "reading the input")
        limit = max(request.memory - request.peak_bytes, 1)
    model = load(request.model, request.threads, memory_limit=limit, device=request.device)
    if not isinstance(model, Model) or HEAD_KEY not in model.metadata:
        raise Error(f"{request.model}: --text and --image need a file that `ebb train` made from such data")
    return model


def _scores(model: Model, rows: list[NDArray[Any]]) -> list[float]:
    feeds = {}
    for (name, dtype, (batch, *_)), row in zip(model.inputs, rows, strict=True):
        feeds[name] = np.stack([row] * (batch if isinstance(batch, int) else 1)).astype(dtype)
    *_, last = model.run(feeds).values()  # The probabilities, or the numbers.
    return [float(each) for each in last[0]]


def _lines(scores: dict[str, float], kind: str) -> list[str]:
    if kind == "numbers":
        return [f"{score:.6g}  {label}" for label, score in scores.items()]
    ranked = sorted(scores, key=lambda label: -scores[label])
    shown = [label for i, label in enumerate(ranked) if i < _MOST_CLASSES_SHOWN or scores[label] > 0.5]
    return [f"{scores[label]:.4f}  {label}" for label in shown]


def _predictions(request: Request, model: Model) -> tuple[str, list[tuple[str, dict[str, float]]]]:
    head, labels = json.loads(model.metadata[HEAD_KEY]), json.loads(model.metadata["labels"])
    if head["version"] != HEAD_VERSION:
        raise Error(
            f"{request.model}: its head has version {head['version']!r}, and this Ebb reads {HEAD_VERSION}"
        )
    if head["reads"] != ("text" if request.text else "image"):
        raise Error(f"{request.model} takes --{head['reads']}")
    examples = _texts(request, model, head) if request.text else _images(request, model)
    results = [
        (name, dict(zip(map(str, labels), _scores(model, rows), strict=True))) for name, rows in examples
    ]
    return head["predicts"], results


def run(request: Request) -> None:
    request.refuse_flags(
        "--text and --image", "precision", "no_optimize", "no_winograd", "skip_padding", "split"
    )
    model = _load(request)
    try:
        kind, results = _predictions(request, model)
    except (LookupError, TypeError, ValueError) as error:
        raise Error(f"{request.model}: its metadata is damaged: {error!r}") from None
    if request.json:
        predictions = [{"input": name, "scores": scores} for name, scores in results]
        print(
            json.dumps({"version": _REPORT_VERSION, "predicts": kind, "predictions": predictions}, indent=1)
        )
        return
    for name, scores in results:
        lines = _lines(scores, kind)
        print(printable("\n  ".join([name, *lines]) if len(results) > 1 else "\n".join(lines)), flush=True)
