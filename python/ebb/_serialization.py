"""State dicts and checkpoints as safetensors files, which docs/formats.md describes. Loading runs no code."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._types import Error
from ebb.nn.parameter import Parameter

Path = str | os.PathLike[str]

_STRUCTURE = "ebb.structure"
_VERSION_KEY = "ebb.version"
_TRAINED = "ebb.trained"
# Version 2 adds `_TRAINED`. A file that has no need of it is still written as version 1.
_VERSIONS = ("1", "2")


def _encode(value: Any, name: str, tensors: dict[str, Tensor], names: dict[int, str]) -> Any:
    def below(key: object, item: Any) -> Any:
        return _encode(item, f"{name}.{key}" if name else str(key), tensors, names)

    if isinstance(value, Tensor):
        if id(value) in names:
            return {"tensor": names[id(value)]}
        while name in tensors:
            name += "'"
        tensors[name], names[id(value)] = value, name
        return {"tensor": name}
    if isinstance(value, Mapping):
        return {"dict": [[below(key, key), below(key, item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return {
            "list" if isinstance(value, list) else "tuple": [below(i, item) for i, item in enumerate(value)]
        }
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    place = f" at {name!r}" if name else ""
    raise Error(f"save: cannot store a {type(value).__name__}{place}; for a module, save its state_dict()")


def _decode(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    match value:
        case {"tensor": name}:
            return tensors[name]
        case {"dict": pairs}:
            return {_decode(key, tensors): _decode(item, tensors) for key, item in pairs}
        case {"list": items}:
            return [_decode(item, tensors) for item in items]
        case {"tuple": items}:
            return tuple(_decode(item, tensors) for item in items)
        case dict() | list():
            raise ValueError("unknown container")
    return value


def _describe_trained(tensors: Mapping[str, Tensor]) -> dict[str, list[str]]:
    return {
        "parameters": [name for name, x in tensors.items() if isinstance(x, Parameter)],
        "requires_grad": [name for name, x in tensors.items() if x.requires_grad],
    }


def _restore_trained(tensors: dict[str, Tensor], trained: Mapping[str, list[str]]) -> None:
    for name in trained["parameters"]:
        tensors[name] = Parameter(tensors[name], requires_grad=False)
    for name in trained["requires_grad"]:
        tensors[name].requires_grad_()


def save(obj: Any, f: Path) -> None:
    """Saves tensors, numbers and strings, nested in dicts, lists and tuples. The write is atomic."""
    if isinstance(obj, Mapping) and all(isinstance(k, str) and isinstance(v, Tensor) for k, v in obj.items()):
        tensors, metadata = dict(obj), {"format": "pt"}
    else:
        tensors = {}
        metadata = {_VERSION_KEY: "1", _STRUCTURE: json.dumps(_encode(obj, "", tensors, {}))}
    if any((trained := _describe_trained(tensors)).values()):
        metadata |= {_VERSION_KEY: "2", _TRAINED: json.dumps(trained)}
    _ebb.save_safetensors(os.fsencode(f), tensors, metadata)


def load_saved(path: Path, on_gpu: bool = False) -> Any:
    """What `save` was given, or the tensors of any other safetensors file."""
    tensors, metadata = _ebb.load_safetensors(os.fsencode(path))
    for name in tensors if on_gpu else ():
        tensors[name] = _ebb.to_gpu(tensors[name])
    if _STRUCTURE not in metadata and _TRAINED not in metadata:
        return tensors
    if (version := metadata.get(_VERSION_KEY)) not in _VERSIONS:
        newest = _VERSIONS[-1]
        raise Error(f"{os.fspath(path)}: the file has version {version!r}, but this Ebb reads {newest!r}")
    try:
        if _TRAINED in metadata:
            _restore_trained(tensors, json.loads(metadata[_TRAINED]))
        return _decode(json.loads(metadata[_STRUCTURE]), tensors) if _STRUCTURE in metadata else tensors
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise Error(f"{os.fspath(path)}: the saved structure is damaged ({type(error).__name__})") from error
