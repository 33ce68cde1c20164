"""Runs every benchmark: each script here that has a `main`, and each program built from a .cc file here."""

import subprocess
import sys
from pathlib import Path

from bench.timing import program

HERE = Path(__file__).parent

scripts = [file.stem for file in sorted(HERE.glob("[a-z]*.py")) if "\ndef main(" in file.read_text()]
scripts.remove("cuda")  # It needs a GPU, so it runs only when named.
commands = {name: [sys.executable, "-m", f"bench.{name}"] for name in ["inference", *scripts]}
commands |= {file.name: [program(f"bench/bench_{file.stem}")] for file in sorted(HERE.glob("*.cc"))}

failed = []
for name, command in commands.items():
    print(f"\n== {name}", flush=True)
    if subprocess.run(command, check=False).returncode != 0:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
