"""What the user asked of the command, whose C++ half has checked the flags already."""

import dataclasses
import json
import os
import signal
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn, get_args

from ebb._types import Error

MIB = 1 << 20
# Python, NumPy, Ebb's module and the hub's client, with room for the rows that are being worked on.
PYTHON_BYTES = 80 * MIB


class ScratchFile(NamedTuple):
    file: IO[bytes]
    path: str  # Also valid in the program that takes this one's place.


@dataclass
class Request:
    """Each flag is a field, and one that may be repeated is a list."""

    command: str
    program: str = ""
    words: list[str] = field(default_factory=list)
    given: set[str] = field(
        default_factory=set
    )  # The names of the flags that were typed, as in "max_length".

    model: str = ""
    data: str | None = None
    validation: str | None = None
    output: str | None = None
    checkpoint: str | None = None
    memory: int | None = None
    threads: int | None = None
    device: str = "cpu"
    seed: int = 0
    json: bool = False

    loss: str | None = None
    optimizer: str = "adamw"
    lr: float | None = None
    batch: int | None = None
    accumulate: int = 1
    epochs: int | None = None
    freeze: list[str] = field(default_factory=list)
    train: list[str] = field(default_factory=list)
    lora: int = 0
    lora_alpha: float | None = None
    adapter: str | None = None

    hold_out: float | None = None
    text_column: list[str] = field(default_factory=list)
    label_column: list[str] = field(default_factory=list)
    max_length: int | None = None
    tokenizer: str | None = None
    image_size: str | None = None
    image_mean: str | None = None
    image_std: str | None = None

    text: list[str] = field(default_factory=list)
    image: list[str] = field(default_factory=list)

    # What the preparation has come to so far.
    peak_bytes: int = 0
    notes: list[str] = field(default_factory=list)
    _scratch_files: list[IO[bytes]] = field(default_factory=list)

    @classmethod
    def parse(cls, words: list[str]) -> "Request":
        """The command is followed by words of the form NAME=VALUE."""
        request = cls(words[0])
        types = {each.name: each.type for each in dataclasses.fields(cls)}
        for word in words[1:]:
            name, _, value = word.partition("=")
            request.given.add(name := name.replace("-", "_"))
            if isinstance(getattr(request, name, None), list):
                getattr(request, name).append(value)
            elif name in types:
                kind: Any = (get_args(types[name]) or [types[name]])[0]
                setattr(request, name, kind(value))
        return request

    @property
    def costs(self) -> bool:
        return self.command == "cost"

    def unless_given(self, **defaults: Any) -> dict[str, Any]:
        return {name: value for name, value in defaults.items() if name not in self.given}

    def refuse_flags(self, job: str, *names: str) -> None:
        for name in self.given.intersection(names):
            raise Error(f"--{name.replace('_', '-')} does not apply to {job}")

    def spare_memory(self) -> int | None:
        """What --memory leaves for the data and its libraries."""
        return None if self.memory is None else self.memory - PYTHON_BYTES

    def require_memory(self, size: int, purpose: str) -> None:
        """Call it before taking so many bytes in all, besides Python's own."""
        needed = PYTHON_BYTES + size
        self.peak_bytes = max(self.peak_bytes, needed)
        if self.memory is not None and needed > self.memory:
            raise Error(
                f"{purpose} needs {-(-needed // MIB)} MiB; --memory is {self.memory / MIB:.4g} MiB. "
                "Without that flag, `ebb cost --train` says what the whole job needs"
            )

    def protect(self, path: str | os.PathLike[str]) -> None:
        """Refuses an output or a checkpoint that would replace this input."""
        if self.output is None:
            return
        for written in (self.output, self.checkpoint or f"{self.output}.checkpoint"):
            if os.path.exists(written) and os.path.exists(path) and os.path.samefile(written, path):
                raise Error(f"cannot write {written}: it is one of the inputs, {os.fspath(path)}")

    def scratch_folder(self) -> str:
        """The output's, if there is one, because the system's temporary folder is often memory."""
        if self.output is None or Path(self.output).is_char_device() or Path(self.output).is_fifo():
            folders = (os.environ.get("TMPDIR", ""), "/var/tmp")
            return next((each for each in folders if os.access(each, os.W_OK)), tempfile.gettempdir())
        return str(Path(self.output).parent)

    def scratch_file(self, contents: bytes = b"") -> ScratchFile:
        """A file with no name, which lasts until the process ends."""
        try:
            file = tempfile.TemporaryFile(dir=self.scratch_folder())  # noqa: SIM115
        except OSError as error:
            raise Error(f"cannot write {self.output or self.scratch_folder()}: {error.strerror}") from None
        os.set_inheritable(file.fileno(), True)
        self._scratch_files.append(file)
        file.write(contents)
        return ScratchFile(file, f"/dev/fd/{file.fileno()}")

    def hand_back(self, prepared: dict[str, Any]) -> NoReturn:
        """Becomes the C++ command again. The key "model" is the model's local path."""
        model = os.fspath(prepared.pop("model", self.model))
        # The system's count of the peak starts again with each program.
        peak = Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0]
        prepared["measured_bytes"] = int(peak) << 10
        # A name that is not UTF-8 may have found its way into a note.
        text = json.dumps(prepared, ensure_ascii=False).encode(errors="replace")
        description = self.scratch_file(text).path
        for file in self._scratch_files:
            file.flush()
        sys.stdout.flush()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        # Before another flag, so that it takes no more words than its own.
        at = next(i for i, word in enumerate(self.words) if word.startswith("--"))
        words = [*self.words[:at], "--prepared", description, model, *self.words[at:]]
        os.execv(self.program, [self.program, *words])
