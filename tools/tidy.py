"""Runs clang-tidy on every C++ source of a build. Usage: tidy.py BUILD JOBS

Most of a file's time goes to the standard headers, so files are checked in batches that include those once.
The files that a batch complains of are checked again alone, so a clash of names is never a finding.
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BATCH_SIZE = 16
# What a macro defines in each file of the bindings.
FROM_MACROS = ("add_bindings", "kRegistered")
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
DECLARED_NAME = re.compile(
    r"^(?!template|\s|/)[^=({\n]*?(\w+)(?: final)?(?:\[\w*\])?(?:[({]| [={:])", re.MULTILINE
)


@dataclass
class Batch:
    flags: list[str]
    files: list[Path] = field(default_factory=list)
    private_names: set[str] = field(default_factory=set)
    is_closed: bool = False


def flags_of(command: str) -> list[str]:
    words = shlex.split(command)
    return words[1 : words.index("-o")]


def batches_of(build: Path) -> list[Batch]:
    """Files of one batch have the same flags, and no name in their unnamed namespaces in common."""
    batches: list[Batch] = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file, flags = Path(entry["file"]), flags_of(entry["command"])
        if file.suffix != ".cc" or "site-packages" in file.parts:
            continue
        text = file.read_text()
        names = {name for body in UNNAMED_NAMESPACE.findall(text) for name in DECLARED_NAME.findall(body)}
        stands_alone = "foreach_target.h" in text or "int main(" in text
        fitting = (x for x in batches if x.flags == flags and not (x.is_closed or x.private_names & names))
        batch = None if stands_alone else next(fitting, None)
        if batch is None:
            batches.append(batch := Batch(flags))
        batch.files.append(file)
        batch.private_names |= names
        batch.is_closed = stands_alone or len(batch.files) == BATCH_SIZE
    return batches


def tidy(file: Path | str, flags: list[str]) -> subprocess.CompletedProcess[str]:
    command = ["clang-tidy-19", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(file), "--", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def suspects(files: list[Path], flags: list[str]) -> list[Path]:
    """Checks the files' texts as one. Were they included instead, Clang would not report what is unused."""
    lines: list[tuple[Path, str]] = []
    for index, file in enumerate(files):
        renaming = "".join(f"#undef {name}\n#define {name} {name}_{index}\n" for name in FROM_MACROS)
        lines += [(file, line) for line in (renaming + file.read_text()).split("\n")]
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as joined:
        print(*(line for _, line in lines), sep="\n", file=joined, flush=True)
        done = tidy(joined.name, [*flags, f"-iquote{files[0].parent}"])
    if done.returncode == 0:
        return []
    numbers = re.findall(rf"^{re.escape(joined.name)}:(\d+):\d+: error", done.stdout, re.MULTILINE)
    return sorted({lines[int(number) - 1][0] for number in numbers}) or files


def findings(files: list[Path], flags: list[str]) -> str:
    if len(files) == 1:
        done = tidy(files[0], flags)
        return f"{files[0]}:\n{done.stdout}{done.stderr}" if done.returncode else ""
    blamed = suspects(files, flags) if files else []
    if not blamed:
        return ""
    others = [file for file in files if file not in blamed]
    return "".join(findings([file], flags) for file in blamed) + findings(others, flags)


if __name__ == "__main__":
    with ThreadPoolExecutor(int(sys.argv[2])) as pool:
        found = pool.map(lambda batch: findings(batch.files, batch.flags), batches_of(Path(sys.argv[1])))
        reports = 0
        for report in filter(None, found):
            print(report, flush=True)
            reports += 1
    sys.exit(reports > 0)
