"""MiniLM-L6 with a classifier head, 16 x 128 tokens for each rank of one thread, beside PyTorch on Gloo."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import torch
from torch import nn

from bench import models, timing
from bench.fine_tuning import Classifier, model_file

BATCH, STEPS, ROUNDS = 16, 4, 2


def train_in_pytorch(data: str, meeting: str) -> None:
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=f"file://{meeting}", rank=rank, world_size=2)
    target, *inputs = (torch.from_numpy(x[rank::2]) for x in np.load(data).values())
    network = nn.parallel.DistributedDataParallel(Classifier().eval(), gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(network.parameters(), lr=1e-4)
    start = time.perf_counter()
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(network(*inputs), target))
        optimizer.step()
        rate = step * 2 * BATCH / (time.perf_counter() - start)
        if rank == 0:
            print(json.dumps({"event": "step", "step": step, "examples_per_second": rate}))
    torch.distributed.destroy_process_group()


def rates(command: list[str], ranks: int) -> list[float]:
    """Examples a second, in each step but the first."""
    launch = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
    launch += ["--mca", "btl", "self,vader", "--mca", "pml", "ob1", "--mca", "oob_tcp_if_include", "lo"]
    lines = map(json.loads, subprocess.check_output([*launch, *command], text=True).splitlines())
    return list(1 / np.diff([x["step"] / x["examples_per_second"] for x in lines if x["event"] == "step"]))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = f"{folder}/data.npz"
        np.savez(
            data,
            allow_pickle=False,
            target=np.arange(2 * BATCH) % 2,
            **models.feeds("minilm", 2 * BATCH, 128),
        )
        train = [
            timing.program("cli/ebb"),
            "train",
            str(model_file()),
            "--data",
            data,
            "--output",
            f"{folder}/out.onnx",
        ]
        train += [
            "--loss",
            "cross-entropy",
            "--batch",
            str(BATCH),
            "--steps",
            str(STEPS),
            "--threads",
            "1",
            "--json",
        ]
        found: dict[str, list[float]] = {"Ebb, one rank": [], "Ebb, two ranks": [], "PyTorch, two ranks": []}
        for turn in range(ROUNDS):
            rival = [sys.executable, "-m", "bench.data_parallel", data, f"{folder}/meeting{turn}"]
            for values, (command, ranks) in zip(
                found.values(), [(train, 1), (train, 2), (rival, 2)], strict=True
            ):
                values += rates(command, ranks)
    print(f"{timing.cpu_name()}, PyTorch {torch.__version__}")
    for name, values in found.items():
        print(f"{name}: {statistics.median(values):.1f} examples a second")


if __name__ == "__main__":
    train_in_pytorch(*sys.argv[1:]) if sys.argv[1:] else main()
