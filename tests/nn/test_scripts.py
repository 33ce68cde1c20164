"""Whole training scripts give PyTorch's numbers when only their import is changed."""

from pathlib import Path

import pytest
import torch

from twins import assert_same_state, copy_state

SCRIPTS = Path(__file__).parent / "scripts"


def load(source):
    names = {}
    exec(source, names)
    return names["model"], names["train"]


@pytest.mark.parametrize("name", ["mlp", "cnn", "transformer", "lstm_ctc", "per_sample"])
def test_ten_steps_match_pytorch(name):
    source = (SCRIPTS / f"{name}.py").read_text()
    torch.manual_seed(0)
    ours, train_ours = load(source)
    theirs, train_theirs = load(source.replace("import ebb as torch", "import torch"))
    assert isinstance(theirs, torch.nn.Module)
    copy_state(theirs, ours)
    losses = list(train_ours())
    assert len(losses) == 10
    assert losses == pytest.approx(list(train_theirs()), abs=1e-4)
    assert_same_state(ours.state_dict(), theirs.state_dict(), 5e-5)
