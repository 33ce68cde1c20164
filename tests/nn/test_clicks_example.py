"""The click model finds the planted signal, and the file that it exports gives the same scores."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "recommendation" / "clicks.py"


@pytest.mark.parametrize("storage", ["float32", "uint8"])
def test_it_learns_exports_and_serves(storage, tmp_path):
    command = [sys.executable, SCRIPT, "--storage", storage, "--steps", "400"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    # The dense features alone would give less than 0.7.
    assert float(re.search(r"AUC ([\d.]+)", done.stdout)[1]) > 0.75
    assert float(re.search(r"differ by (\S+)", done.stdout)[1]) < 1e-4
