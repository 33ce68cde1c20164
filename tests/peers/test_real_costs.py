"""The cost report of real models, against PyTorch's count and the real process."""

import json

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from bench import models, networks
from resident import peak_resident_bytes

CASES = [*models.SUITE, models.Case("gpt2", "gpt2", length=64)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_macs_are_half_of_pytorchs_flops(cli, case):
    network = networks.build(case.model)
    # The counter takes PyTorch's fused CPU attention to be free, so attention has to run as two products.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter, torch.no_grad():
        network(*map(torch.from_numpy, case.feeds().values()))
    for source in models.SOURCES[case.model]:
        for flags in ([], ["--no-optimize"]):
            report = json.loads(
                cli("cost", models.path(case.model, source), *case.flags, *flags, "--json").stdout
            )
            assert 2 * report["total"]["macs"] == counter.get_total_flops(), (source, flags)


@pytest.mark.memory
@pytest.mark.parametrize("flags", [[], ["--no-optimize"]], ids=["optimised", "plain"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_peak_bytes_is_a_close_bound(cli, case, flags, tmp_path):
    for source in models.SOURCES[case.model]:
        job = [models.path(case.model, source), *case.flags, *flags]
        memory = json.loads(cli("cost", *job, "--json").stdout)["memory"]
        measured = peak_resident_bytes("ebb", "run", *job, "--output", tmp_path / "out.npz")
        assert measured <= memory["peak_bytes"], source
        if memory["weights_bytes"] > 40e6:
            assert memory["peak_bytes"] <= 1.15 * measured, source
