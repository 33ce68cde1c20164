"""Trains a small reversible language model on the characters of a text, and writes a sample."""

import argparse
import math
import re
import sys
import time
from pathlib import Path

import ebb
from ebb import Tensor, nn

WIDTH, HEADS, CONTEXT, BATCH = 64, 4, 64, 16


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        output: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return output


def feed_forward() -> nn.Module:
    layers = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GLU(), nn.Linear(2 * WIDTH, WIDTH)
    return nn.Sequential(*layers, nn.Dropout(0.1))


class LanguageModel(nn.Module):
    def __init__(self, vocabulary: int, blocks: int, memory: str) -> None:
        super().__init__()
        self.characters = nn.Embedding(vocabulary, 2 * WIDTH)  # Both streams, side by side.
        self.positions = nn.Parameter(ebb.randn(CONTEXT, 2 * WIDTH))
        self.body = nn.ReversibleSequence(
            [(Attention(), feed_forward()) for _ in range(blocks)], memory=memory
        )
        self.head = nn.Sequential(nn.LayerNorm(2 * WIDTH), nn.Linear(2 * WIDTH, vocabulary))

    def forward(self, ids: Tensor) -> Tensor:
        logits: Tensor = self.head(self.body(0.3 * (self.characters(ids) + self.positions[: ids.shape[1]])))
        return logits


def show_progress(step: int, steps: int, loss: float) -> None:
    if sys.stderr.isatty():
        bar = "#" * (30 * step // steps)
        print(f"\r[{bar:<30}] {step}/{steps}  loss {loss:.2f} ", end="\n" * (step == steps), file=sys.stderr)


def train(model: LanguageModel, ids: Tensor, steps: int) -> list[float]:
    optimizer = ebb.optim.AdamW(model.parameters(), lr=6e-3)
    schedule = ebb.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    model.body.step_in_backward(optimizer)
    losses = []
    for step in range(1, steps + 1):
        windows = ids[ebb.randint(len(ids) - CONTEXT, (BATCH, 1)) + ebb.arange(CONTEXT + 1)]
        loss = nn.functional.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        show_progress(step, steps, losses[-1])
    return losses


@ebb.no_grad()
def continued(model: LanguageModel, ids: list[int], count: int, temperature: float = 0.7) -> list[int]:
    model.eval()
    for _ in range(count):
        logits = model(ebb.tensor([ids[-CONTEXT:]]))[0, -1]
        ids = [*ids, int(ebb.multinomial((logits / temperature).softmax(0), 1))]
    return ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", type=Path, help="by default, the project's documentation")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--blocks", type=int, default=4)
    parser.add_argument("--memory", choices=["reverse", "recompute", "store"], default="reverse")
    options = parser.parse_args()
    paths = options.texts or sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
    try:
        text = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"error: cannot read the text: {error}")
    text = "".join(c if c.isprintable() or c == "\n" else " " for c in text)
    if len(text) <= CONTEXT:
        sys.exit(f"error: the text has {len(text)} characters; it needs more than {CONTEXT}")
    if options.steps < 1 or options.blocks < 1:
        parser.error("--steps and --blocks must be positive")

    alphabet = sorted(set(text))
    numbers = {character: number for number, character in enumerate(alphabet)}
    ids = [numbers[character] for character in text]
    model = LanguageModel(len(alphabet), options.blocks, options.memory)
    print(f"{len(text):,} characters, {sum(p.numel() for p in model.parameters()):,} parameters", flush=True)

    start = time.perf_counter()
    losses = train(model, ebb.tensor(ids), options.steps)
    seconds, recent = time.perf_counter() - start, losses[-10:]
    print(f"loss {losses[0]:.2f} -> {math.fsum(recent) / len(recent):.2f} in {seconds:.0f} s")
    kibibytes = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])
    print(f"peak memory {kibibytes / 1024:.0f} MiB, Python included\n")
    print("".join(alphabet[number] for number in continued(model, ids[:16], 400)))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
