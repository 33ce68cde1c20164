"""The CUDA back end beside eager PyTorch on the same GPU: inference, and a reversible transformer's step.

Inputs and outputs stay on the device, and every call is waited for. Answers are compared first.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

import ebb
from bench import models, networks, reversible
from bench.timing import interleave

LENGTH = 128
TOLERANCES = {"f32": 1e-4, "tf32": 2e-2}


def waited(library: Any, function: Callable[[], object]) -> Callable[[], None]:
    def call() -> None:
        function()
        library.cuda.synchronize()

    return call


def race(ours: Callable[[], object], theirs: Callable[[], object], seconds: float) -> str:
    times = interleave({"Ebb": waited(ebb, ours), "PyTorch": waited(torch, theirs)}, seconds)
    return f"{1e3 * times['Ebb']:.3f} | {1e3 * times['PyTorch']:.3f} | {times['PyTorch'] / times['Ebb']:.2f}"


def inference(name: str, batch: int, precision: str, seconds: float) -> str:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    feeds = models.feeds(name, batch, LENGTH)
    model = ebb.load(models.path(name, "torchscript"), device="cuda", precision=precision)
    network = networks.build(name).cuda()
    ours = {key: ebb.tensor(x, device="cuda") for key, x in feeds.items()}
    theirs = [torch.tensor(x, device="cuda") for x in feeds.values()]
    with torch.inference_mode():
        expected, found = network(*theirs), from_dlpack(model.run(ours)["output"])
        if not (error := ((found - expected).norm() / expected.norm()).item()) < TOLERANCES[precision]:
            sys.exit(f"{name} at batch {batch}, in {precision}: the answers differ by {error:.2g}")
        return race(lambda: model.run(ours), lambda: network(*theirs), seconds)


def training_step(library: Any, method: str, depth: int) -> Callable[[], None]:
    blocks = [(f.cuda(), g.cuda()) for f, g in reversible.make_blocks(library, "transformer", depth)]
    network = reversible.assemble(library, method, blocks)
    *sizes, width = reversible.NETWORKS["transformer"].stream
    x = library.randn(*sizes, 2 * width, device="cuda", requires_grad=True)

    def step() -> None:
        network(x).square().mean().backward()

    return step


def peak_mebibytes(library: Any, step: Callable[[], None]) -> float:
    """Beyond the weights and their gradients."""
    step()
    library.cuda.reset_peak_memory_stats()
    before = library.cuda.memory_allocated()
    step()
    return float(library.cuda.max_memory_allocated() - before) / 2**20


def training(depth: int, seconds: float) -> str:
    torch.backends.cuda.matmul.allow_tf32 = False
    ours, theirs = training_step(ebb, "Ebb reverse", depth), training_step(torch, "PyTorch residual", depth)
    times = race(ours, theirs, seconds)
    return f"{times} | {peak_mebibytes(ebb, ours):.0f} | {peak_mebibytes(torch, theirs):.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="for each engine, in each row")
    seconds = parser.parse_args().seconds
    try:
        print(f"{ebb.cuda.get_device_name()}, PyTorch {torch.__version__}")
    except ebb.Error as error:
        sys.exit(str(error))
    if not torch.cuda.is_available():
        sys.exit("this PyTorch cannot use the GPU")

    print("\n| Model | Batch | Precision | Ebb, ms | PyTorch, ms | Speed-up |\n|---|---|---|---|---|---|")
    for name in ("minilm", "resnet50"):
        for batch in (1, 64):
            for precision in TOLERANCES:
                print(
                    f"| {name} | {batch} | {precision} | {inference(name, batch, precision, seconds)} |",
                    flush=True,
                )

    print("\n| Depth | Ebb reversed, ms | PyTorch stored, ms | Speed-up | Ebb, MiB | PyTorch, MiB |")
    print("|---|---|---|---|---|---|")
    for depth in reversible.NETWORKS["transformer"].depths:
        print(f"| {depth} | {training(depth, seconds)} |", flush=True)


if __name__ == "__main__":
    main()
