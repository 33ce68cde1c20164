"""The list of public names, which only ever grows."""

import itertools
import textwrap

from tools.api import ROOT, Name, command, headers, package

FILE = ROOT / "tests/public_names.txt"
HEADING = "# Users rely on every name here, so none may go. `make api` adds new ones.\n"


def pages() -> dict[str, str]:
    return {"docs/python.md": package.page(), "docs/cpp.md": headers.page()}


def current() -> set[Name]:
    return {*package.names(), *headers.names(), *command.names()}


def recorded() -> set[Name]:
    rows = (line.partition(": ") for line in FILE.read_text().splitlines() if not line.startswith("#"))
    return {(owner, name) for owner, _, names in rows for name in names.split()}


def write(names: set[Name]) -> None:
    lines = [
        f"{owner}: {some}\n"
        for owner, group in itertools.groupby(sorted(names), lambda name: name[0])
        for some in textwrap.wrap(" ".join(name for _, name in group), 160, break_on_hyphens=False)
    ]
    FILE.write_text(HEADING + "".join(lines))
