"""AdamW steps of MiniLM-L6 with a classifier head, on 32 x 128 tokens: time and peak memory."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bench import models, networks, timing

BATCH, LENGTH, STEPS, ROUNDS = 32, 128, 3, 2


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = networks.build("minilm")
        self.head = nn.Linear(384, 2)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        logits: Tensor = self.head(self.encoder(input_ids, attention_mask, token_type_ids)[:, 0])
        return logits


def model_file() -> Path:
    path = models.CACHE / "minilm.classifier.onnx"
    if not path.exists():
        example = {name: torch.from_numpy(x) for name, x in models.feeds("minilm", 2).items()}
        axes = {name: {0: "batch", 1: "length"} for name in example}
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        torch.onnx.export(
            Classifier().eval(),
            tuple(example.values()),
            draft,
            input_names=[*example],
            dynamic_axes=axes,
            dynamo=False,
        )
        draft.replace(path)
    return path


def train_in_pytorch(data: str) -> None:
    """Prints what `ebb train --json` does. Dropout is off, as it is in the exported file."""
    *inputs, target = map(torch.from_numpy, np.load(data).values())
    network = Classifier().eval()
    optimizer = torch.optim.AdamW(network.parameters(), lr=1e-4)
    start = time.perf_counter()
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(*inputs), target)
        torch.autograd.backward(loss)
        optimizer.step()
        peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) << 10
        rate = step * BATCH / (time.perf_counter() - start)
        print(
            json.dumps(
                {
                    "event": "step",
                    "step": step,
                    "examples_per_second": rate,
                    "peak_bytes": peak,
                    "loss": loss.item(),
                }
            )
        )


def measure(command: list[str]) -> tuple[list[float], int, float]:
    """The seconds of each step but the first, the peak memory, and the last loss."""
    lines = [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]
    steps = [line for line in lines if line["event"] == "step"]
    ends = [line["step"] * BATCH / line["examples_per_second"] for line in steps]
    return list(np.diff(ends)), lines[-1]["peak_bytes"], steps[-1]["loss"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = f"{folder}/data.npz"
        np.savez(
            data, allow_pickle=False, **models.feeds("minilm", BATCH, LENGTH), target=np.arange(BATCH) % 2
        )
        train = [
            timing.program("cli/ebb"),
            "train",
            str(model_file()),
            "--data",
            data,
            "--loss",
            "cross-entropy",
        ]
        train += ["--output", f"{folder}/out.onnx", "--steps", str(STEPS), "--json"]
        commands = {
            "PyTorch": [sys.executable, "-m", "bench.fine_tuning", data],
            "Ebb": train,
            "Ebb, --memory 512MiB": [*train, "--memory", "512MiB"],
        }
        rounds = [{name: measure(command) for name, command in commands.items()} for _ in range(ROUNDS)]
    seconds = {
        name: statistics.median(t for results in rounds for t in results[name][0]) for name in commands
    }
    print(f"{timing.cpu_name()}, PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("| | Seconds a step | Speed-up | Peak, MiB | Last loss |\n|---|--:|--:|--:|--:|")
    for name, (_, peak, loss) in rounds[-1].items():
        speed_up = seconds["PyTorch"] / seconds[name]
        print(f"| {name} | {seconds[name]:.2f} | {speed_up:.2f} | {peak / 2**20:.0f} | {loss:.4f} |")


if __name__ == "__main__":
    train_in_pytorch(sys.argv[1]) if sys.argv[1:] else main()
