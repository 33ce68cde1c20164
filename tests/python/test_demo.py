import re
import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples/reversible_lm.py"


def demo(*arguments):
    return subprocess.run([sys.executable, DEMO, *arguments], capture_output=True, text=True, check=False)


def test_it_learns_a_text_and_continues_it(tmp_path):
    (tmp_path / "text").write_text("the tide goes out. " * 30)
    done = demo(tmp_path / "text", "--steps", "150", "--blocks", "1")
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"peak memory \d+ MiB", done.stdout)
    assert done.stdout.count("the tide goes out.") > 5


def test_a_missing_or_short_text_is_refused(tmp_path):
    (tmp_path / "short").write_text("ebb")
    for name, message in (("missing", "cannot read"), ("short", "3 characters")):
        done = demo(tmp_path / name)
        assert done.returncode == 1
        assert message in done.stderr
