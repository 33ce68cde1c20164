"""Finds an ONNX model and the files that come with it, on disk or on the Hugging Face hub."""

import json
import os
import shutil
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ebb import _ebb
from ebb._language.hub import Repository, name_on_hub
from ebb._tuning.request import Request
from ebb._tuning.resnet import converting_bytes, export_resnet, is_resnet
from ebb._types import Error

_USUAL_NAMES = ("onnx/model.onnx", "model.onnx")


class Input(NamedTuple):
    name: str
    dtype: str
    shape: list[int | None]  # None for a size that is left open.


class Signature(NamedTuple):
    inputs: list[Input]
    width: int  # Of the features that a head would read.
    positions: int | None  # The rows of the table of positions, if it has a recognisable one.
    metadata: dict[str, str]


class ModelFiles:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._path = Path(request.model)
        self._name = name_on_hub(request.model)
        if self._name is None:
            os.stat(request.model)

    @cached_property
    def _repository(self) -> Repository:
        assert self._name is not None
        return Repository(self._name["repository"])

    def find(self, name: str) -> Path | None:
        """A file of the model's folder. For a model in a subfolder `onnx`, it may lie a level higher."""
        if self._name is not None:
            found = self._repository.find(name)
        else:
            folder = self._path if self._path.is_dir() else self._path.parent
            above = [folder / ".."] if folder.absolute().name == "onnx" else []
            found = next((each / name for each in [folder, *above] if (each / name).is_file()), None)
        if found is not None:
            self._request.protect(found)
        return found

    def settings(self, name: str) -> dict[str, Any]:
        """The object in a JSON file, or an empty one if there is no such file."""
        path = self.find(name)
        try:
            value = {} if path is None else json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise Error(f"{path}: cannot read it as JSON: {error}") from None
        if not isinstance(value, dict):
            raise Error(f"{path}: expected a JSON object")
        return value

    def is_language_model(self) -> bool:
        if self._request.model.endswith((".gguf", ".onnx")):
            return self._request.model.endswith(".gguf")
        if self._name is None and self._path.is_file():
            with self._path.open("rb") as file:
                return file.read(4) == b"GGUF"
        if config := self.settings("config.json"):
            is_decoder = any(word in str(config.get("architectures")) for word in ("CausalLM", "LMHead"))
            if is_decoder or "architectures" in config or self._name is not None:
                return is_decoder
        if self.find("genai_config.json") is not None:
            return True
        if not any(map(self.find, _USUAL_NAMES)):
            return "rms_norm_eps" in config
        return bool(config) and any(
            each.name.startswith("past_key_values.") for each in self.signature.inputs
        )

    def is_other_model(self) -> bool:
        """For what `is_language_model` denies: whether its files leave no doubt."""
        if self._request.model.endswith(".onnx"):
            return True
        if config := self.settings("config.json"):
            return "rms_norm_eps" not in config  # A decoder may have been saved without its head.
        return any(map(self.find, _USUAL_NAMES))

    @cached_property
    def onnx(self) -> Path:
        if self._name is None and not self._path.is_dir():
            return self._path
        if path := (self._fetch_onnx(self._name["file"]) if self._name else self._onnx_in_folder()):
            return path
        config = self.settings("config.json")
        if is_resnet(config) and (weights := self.find("model.safetensors")):
            return self._converted(config, weights)
        advice = "Text and images need a model in that format, or a ResNet in model.safetensors"
        if self._name is None:
            raise Error(f"{self._path} holds no .onnx file. {advice}")
        raise Error(
            f"{self._request.model} is not a local path, and the hub gave no onnx/model.onnx or model.onnx "
            f"for it. {advice}. Another file is named as in OWNER/NAME:FILE.onnx. "
            f"{self._repository.last_complaint}"
        )

    def _onnx_in_folder(self) -> Path | None:
        usual = [self._path / name for name in _USUAL_NAMES if (self._path / name).is_file()]
        found = usual[:1] or sorted([*self._path.glob("*.onnx"), *self._path.glob("onnx/*.onnx")])
        if len(found) > 1:
            listed = ", ".join(map(str, found))
            raise Error(
                f"{self._path} holds several models, and none is onnx/model.onnx; name one of {listed}"
            )
        return next(iter(found), None)

    def _fetch_onnx(self, chosen: str | None) -> Path | None:
        for name in [chosen] if chosen else _USUAL_NAMES:
            if path := self._repository.get(name) if chosen else self._repository.find(name):
                for side_file in (f"{name}_data", f"{name}.data"):
                    self._repository.find(side_file)
                return path
        return None

    def _converted(self, config: dict[str, Any], weights: Path) -> Path:
        self._request.require_memory(converting_bytes(weights), f"converting {self._request.model} to ONNX")
        converted = self._request.scratch_file()
        # An export needs a name, which the file is not to keep.
        with tempfile.TemporaryDirectory(prefix=".ebb-", dir=self._request.scratch_folder()) as folder:
            export_resnet(config, weights, path := os.path.join(folder, "model.onnx"))
            with open(path, "rb") as exported:
                shutil.copyfileobj(exported, converted.file)
        converted.file.flush()
        _ebb.release_memory()
        return Path(converted.path)

    @cached_property
    def signature(self) -> Signature:
        """The command tells it, since loading the model here would read all its weights."""
        command = [self._request.program, "describe", "--", os.fspath(self.onnx)]
        done = subprocess.run(command, capture_output=True, close_fds=False)  # It may be a scratch file.
        if done.returncode != 0:
            raise Error(done.stderr.decode(errors="replace").removeprefix("error: ").strip())
        described = json.loads(done.stdout)
        return Signature(**described | {"inputs": [Input(**each) for each in described["inputs"]]})
