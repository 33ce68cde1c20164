"""Finds a model on disk, or fetches it from the Hugging Face hub."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ebb._language.extras import require
from ebb._types import Error

_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/[\w.-]+)(:(?P<file>.+))?", re.ASCII)
_PART = re.compile(r"(?P<stem>.+)-\d{5}-of-(?P<count>\d{5})\.gguf")
_ONNX_FILES = ("model.onnx", "onnx/model.onnx", "onnx/decoder_model_merged.onnx")
_OPTIONAL_FILES = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
)


def name_on_hub(source: str | os.PathLike[str]) -> re.Match[str] | None:
    """Matches a string that cannot be meant as a path, with the groups `repository` and `file`."""
    name = _NAME.fullmatch(source) if isinstance(source, str) else None
    if name is None or os.path.lexists(name["owner"]):
        return None
    return None if name["file"] is None and name[0].endswith((".gguf", ".onnx", ".safetensors")) else name


def locate(source: str | os.PathLike[str]) -> Path:
    if (name := name_on_hub(source)) is None:
        return Path(source)
    repository = Repository(name["repository"])
    return _fetch_gguf(repository, name["file"]) if name["file"] else _fetch_folder(repository)


def locate_adapter(source: str | os.PathLike[str]) -> Path:
    if (name := name_on_hub(source)) is None or name["file"]:
        return Path(source)
    repository = Repository(name["repository"])
    repository.get("adapter_config.json")
    return repository.get("adapter_model.safetensors").parent


class Repository:
    """Files are asked for by name, because a mirror may not list them."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._hub = require("huggingface_hub", f"{name} is not a local path, and fetching it from the hub")
        self._commit: str | None = None
        self.last_complaint = ""

    def find(self, file: str) -> Path | None:
        """All files come from the commit of the first, so they share a folder of the cache."""
        try:
            path = Path(self._hub.hf_hub_download(self.name, file, revision=self._commit))
        except self._hub.errors.EntryNotFoundError as error:
            if not self._means_absent(error):
                raise Error(
                    f"{self.name}: cannot tell whether the hub has {file!r}: {error.__cause__ or error}. "
                    "Try again, or set HF_HUB_OFFLINE=1 to use only the files that were fetched before"
                ) from error
            self.last_complaint = str(error)
            return None
        except Exception as error:  # Its HTTP client has exceptions of its own.
            raise Error(f"{self.name}: cannot fetch {file!r} from the hub: {error}") from error
        self._commit = path.parents[file.count("/")].name
        return path

    def _means_absent(self, error: Exception) -> bool:
        """The library reports a server's failure or a lost connection as a missing file too."""
        responses = (getattr(each, "response", None) for each in (error, error.__cause__))
        # A mirror may answer 403 for what it lacks.
        was_denied = any(getattr(response, "status_code", None) in (403, 404) for response in responses)
        return was_denied or bool(self._hub.constants.HF_HUB_OFFLINE)

    def get(self, file: str) -> Path:
        if any(part in ("", ".", "..") for part in file.split("/")):
            raise Error(f"{self.name}: {file!r} is not the name of a file in a repository")
        path = self.find(file)
        if path is None:
            raise Error(f"{self.name}: cannot fetch {file!r} from the hub: {self.last_complaint}")
        return path


def _fetch_gguf(repository: Repository, file: str) -> Path:
    if not file.endswith(".gguf"):
        raise Error(f"{repository.name}: expected the name of a .gguf file after the colon, found {file!r}")
    part = _PART.fullmatch(file)
    if part is None:
        return repository.get(file)
    numbers = range(1, max(int(part["count"]), 1) + 1)
    first, *_ = (repository.get(f"{part['stem']}-{number:05}-of-{part['count']}.gguf") for number in numbers)
    return first


def _fetch_folder(repository: Repository) -> Path:
    if description := repository.find("genai_config.json"):
        model = str(_entry(description, "model", "decoder", "filename"))
        repository.get(model)
        repository.find(f"{model}.data")
    elif description := repository.find("config.json"):
        _fetch_weights(repository)
    else:
        raise Error(
            f"{repository.name} is not a local path, and the hub gave no config.json for it. To load a GGUF "
            f"file of a repository, name it, as in {repository.name}:FILE.gguf. {repository.last_complaint}"
        )
    for file in _OPTIONAL_FILES:
        repository.find(file)
    return description.parent


def _fetch_weights(repository: Repository) -> None:
    if repository.find("model.safetensors"):
        return
    if index := repository.find("model.safetensors.index.json"):
        shards = _entry(index, "weight_map")
        if not isinstance(shards, dict):
            raise Error(f"{index}: weight_map is not an object")
        for file in sorted(set(map(str, shards.values()))):
            repository.get(file)
    elif model := next(filter(repository.find, _ONNX_FILES), None):
        repository.find(f"{model}_data")
    else:
        raise Error(
            f"{repository.name}: the hub gave no model.safetensors, model.safetensors.index.json or "
            f"model.onnx. {repository.last_complaint}"
        )


def _entry(file: Path, *keys: str) -> Any:
    try:
        value = json.loads(file.read_bytes())
        for key in keys:
            value = value[key]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise Error(f"{file}: cannot read {'.'.join(keys)}: {error!r}") from None
    return value
