"""Both digits examples learn, and what they export predicts the same in ONNX Runtime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from bench.timing import program

SCRIPT = Path(__file__).parents[2] / "examples" / "digits" / "learn.py"


def test_examples(tmp_path):
    model, data = tmp_path / "digits.onnx", tmp_path / "digits.npz"
    # The first writes the data that the second reads.
    for command in ([sys.executable, SCRIPT], [program("examples/example_learn_digits")]):
        model.unlink(missing_ok=True)
        printed = subprocess.run([*command, model, data], capture_output=True, text=True, check=True).stdout
        predictions = np.array([int(digit) for digit in printed.split()[-1]])
        images, labels = (np.load(data)[name][: len(predictions)] for name in ("images", "labels"))
        (logits,) = onnxruntime.InferenceSession(model).run(None, {"image": images})
        assert len(predictions) == 359
        assert (predictions == labels).mean() >= 0.97
        np.testing.assert_array_equal(logits.argmax(1), predictions)
