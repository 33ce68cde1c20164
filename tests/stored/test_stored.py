"""Users hold files like those in this folder, so each must always open. Never write one again.

The checkpoint is resumed in tests/train/test_small_jobs.py, and the C++ optimiser in tests/nn/module_test.cc.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

import ebb

HERE = Path(__file__).parent
DIGITS = HERE.parents[1] / "examples/digits/digits.onnx"


def descend(weight, optimizer):
    for _ in range(3):
        optimizer.zero_grad()
        weight.square().sum().backward()
        optimizer.step()


@pytest.fixture
def saved():
    return ebb.load(HERE / "saved_1.safetensors")


def test_saved_values_and_their_nesting(saved):
    assert saved["plain"] == {1: [None, True, 2**70], (2, "é"): (0.5, float("inf"))}
    assert (saved["half"].dtype, saved["half"].tolist()) == (ebb.bfloat16, [[1.5, -2]])


def test_a_saved_optimiser_and_schedule_resume(saved):
    def start(weight):
        optimizer = ebb.optim.AdamW([weight.requires_grad_()], lr=0.1)
        return weight, optimizer, ebb.optim.lr_scheduler.StepLR(optimizer, 2)

    unbroken, resumed = start(ebb.tensor([1.0, -2.0])), start(saved["weight"])
    descend(*unbroken[:2])
    unbroken[2].step()
    resumed[1].load_state_dict(saved["optimizer"])
    resumed[2].load_state_dict(saved["schedule"])
    for weight, optimizer, schedule in (unbroken, resumed):
        schedule.step()
        descend(weight, optimizer)
    assert resumed[0].tolist() == pytest.approx(unbroken[0].tolist(), abs=1e-6)


def test_a_saved_8_bit_table(saved):
    assert ebb.dequantize_rows(saved["table"]).tolist() == [[0, 100, 255], [-1, 2, 126.5]]


def test_a_saved_generator_goes_on_with_the_same_numbers(saved):
    ebb.set_rng_state(saved["random"])
    assert ebb.randint(0, 1000, (8,)).tolist() == saved["next_draws"]


def test_a_calibration_is_used(cli, tmp_path):
    def limits():
        done = cli("profile", DIGITS, "--seconds", 0, "--threads", 1, "--json", env=environment)
        return json.loads(done.stdout)["limits"]

    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    limits()
    (file,) = tmp_path.glob("ebb/calibration/*")
    shutil.copy(HERE / "calibration_1.json", file)
    stored = json.loads((HERE / "calibration_1.json").read_text())
    assert limits()["flops_per_second"] == stored["core_flops_per_second"]
