"""Asking for a GPU where there is none, or in a build without its back end. tests/cuda has the rest."""

import os
import subprocess
import sys

HIDDEN = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
CAUSES = ("the back end cannot be loaded", "no NVIDIA driver", "no CUDA device")
DIGITS = "examples/digits/digits.onnx"

PROGRAM = f"""
import ebb
assert not ebb.cuda.is_available() and ebb.cuda.device_count() == ebb.cuda.memory_allocated() == 0
for ask in (
    lambda: ebb.ones(1).to("cuda"),
    lambda: ebb.zeros(1, device=0),
    lambda: ebb.nn.ReLU().cuda(),
    lambda: ebb.nn.Linear(2, 2, device="cuda"),
    lambda: ebb.load({DIGITS!r}, device="cuda"),
    ebb.cuda.synchronize,
):
    try:
        ask()
    except ebb.Error as error:
        print(error)
assert ebb.ones(3).sum().item() == 3 and not ebb.cuda.is_initialized()
"""


def names_a_cause(message):
    return any(cause in message for cause in CAUSES)


def test_python_names_the_cause_and_goes_on():
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=HIDDEN, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list(map(names_a_cause, done.stdout.splitlines())) == [True] * 6


def test_the_command_names_the_cause(cli):
    assert names_a_cause(cli("run", DIGITS, "--device", "cuda", status=1, env=HIDDEN).stderr)
