"""Checks the rules of docs/architecture.md that concern which file may include what.

Each layer includes only those before it. The layers that hold on any device include no back end. Only
platform/ calls the operating system. Public headers pull in no dependency. No folder is crowded.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent
LAYERS = [
    "platform",
    "core",
    "ops",
    "autograd",
    "graph",
    "cpu",
    "cuda",
    "runtime",
    "analysis",
    "formats",
    "language",
    "capi",
    "nn",
    "optim",
    "distributed",
    "train",
    "quantize",
]
DEVICE_NEUTRAL = {"ops", "autograd", "graph", "runtime"}
BACK_ENDS = {"cpu", "cuda"}
FRONTS = ["cli", "python/src"]
MOST_FILES = 32

SYSTEM_HEADER = re.compile(
    r"(sys|linux|asm|net|netinet|arpa)/.*|csignal"
    r"|(unistd|pthread|dlfcn|sched|fcntl|poll|malloc|fnmatch|signal|dirent|glob|spawn|termios|semaphore)\.h"
)
SYSTEM_PATH = re.compile(r'"(/(?:proc|sys)\b[^"]*)"')
INCLUDE = re.compile(r'^#\s*include ([<"])(.+?)[>"]', re.MULTILINE)

# Public headers that are not named after their layer. The rest of those belong to core.
PUBLIC = {
    "error": "platform",
    "system": "platform",
    "device": "ops",
    "load_options": "ops",
    "reversible": "autograd",
    "func": "graph",
    "model": "runtime",
    "state": "runtime",
    "cost": "runtime",
    "profile": "analysis",
    "numpy": "formats",
    "safetensors": "formats",
    "c_api": "capi",
    "compile": "nn",
    "ebb": LAYERS[-1],
}


def layer_of(name: str) -> str | None:
    """The layer of a file, named as in an #include. None for a file of a front or a dependency."""
    first, _, rest = name.partition("/")
    if first != "ebb":
        return first if first in LAYERS else None
    stem = rest.partition("/")[0].removesuffix(".h")
    return stem if stem in LAYERS else PUBLIC.get(stem, "core")


def system_uses(name: str, text: str) -> Iterator[str]:
    for _, included in INCLUDE.findall(text):
        if SYSTEM_HEADER.fullmatch(included):
            yield f"{name} includes {included}, which only platform/ may"
    for path in SYSTEM_PATH.findall(text):
        yield f"{name} names {path}, which only platform/ may"


def violations(name: str, text: str) -> Iterator[str]:
    own = layer_of(name)
    if own is None:
        yield f"{name} is in no layer"
        return
    if own != "platform":
        yield from system_uses(name, text)
    for bracket, included in INCLUDE.findall(text):
        layer = layer_of(included)
        is_standard = bracket == "<" and ("." not in included or included in ("stddef.h", "stdint.h"))
        if name.startswith("ebb/") and not (is_standard or included.startswith("ebb/")):
            yield f"{name} is public, but includes {included}"
        elif bracket == '"' and layer is None:
            yield f"{name} includes {included}, which is in no layer"
        elif own in DEVICE_NEUTRAL and layer in BACK_ENDS:
            yield f"{name} includes {included}, but may reach a back end only through its interface"
        elif layer is not None and LAYERS.index(layer) > LAYERS.index(own):
            yield f"{name} ({own}) includes {included} ({layer})"
        elif included.startswith("hwy/") and own != "cpu":
            yield f"{name} includes {included}, which only the CPU back end may"


def sources(top: Path) -> Iterator[tuple[str, str]]:
    """The name below `top`, and the text, of each C++ file."""
    for file in sorted([*top.rglob("*.h"), *top.rglob("*.cc"), *top.rglob("*.cu")]):
        yield file.relative_to(top).as_posix(), file.read_text()


def check(root: Path) -> Iterator[str]:
    for top in ("include", "src"):
        for name, text in sources(root / top):
            yield from violations(name, text)
    for front in FRONTS:
        for name, text in sources(root / front):
            yield from system_uses(f"{front}/{name}", text)
    found = (file for top in ("src", "python") for file in (root / top).rglob("*"))
    files = Counter(file.parent for file in found if file.is_file() and file.suffix != ".pyc")
    for folder, count in sorted(files.items()):
        if count > MOST_FILES:
            yield f"{folder.relative_to(root)} has {count} files, and the limit is {MOST_FILES}"


if __name__ == "__main__":
    sys.exit("\n".join(check(ROOT)) or 0)
