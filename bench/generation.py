"""GPT-2's tokens a second, MiniLM on new lengths, and the time and memory up to a first answer."""

import json
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import ebb
from bench import models, timing
from examples.text_generation.generate import generate

PROMPT, TOKENS = list(range(1000, 1008)), 24
REQUESTS = 500

# The peak is measured from after the imports.
FIRST_ANSWER = """
import json, sys, time
import {module}
from bench import models
def kibibytes(field): return int(open("/proc/self/status").read().partition(field)[2].split()[0])
path, feeds, threads = str(models.path(sys.argv[1])), models.feeds(sys.argv[1]), int(sys.argv[2])
before, start = kibibytes("VmRSS:"), time.perf_counter()
{run}
print(json.dumps([time.perf_counter() - start, (kibibytes("VmHWM:") - before) / 1024]))
"""
RUNS = {
    "ebb": "ebb.load(path, threads).run(feeds)",
    "onnxruntime": "options = onnxruntime.SessionOptions(); options.intra_op_num_threads = threads\n"
    "onnxruntime.InferenceSession(path, options).run(None, feeds)",
}


def decoder_file() -> Path:
    path = models.CACHE / "gpt2.cached.onnx"
    if not path.exists():
        from examples.text_generation.export import export

        path.parent.mkdir(parents=True, exist_ok=True)
        export("openai-community/gpt2", str(path.with_suffix(".draft")))
        path.with_suffix(".draft").replace(path)
    return path


def generate_in_onnxruntime(session: onnxruntime.InferenceSession) -> list[int]:
    names = [x.name for x in session.get_inputs()[3:]]
    past, ids, tokens = [np.zeros((1, 12, 0, 64), np.float32)] * len(names), PROMPT, []
    for _ in range(TOKENS):
        total = past[0].shape[2] + len(ids)
        feeds = {
            "input_ids": [ids],
            "attention_mask": [[1] * total],
            "position_ids": [list(range(total - len(ids), total))],
        }
        logits, *past = session.run(
            None, {key: np.array(x) for key, x in feeds.items()} | dict(zip(names, past, strict=True))
        )
        ids = [int(logits[0, -1].argmax())]
        tokens += ids
    return tokens


def generate_in_ebb(model: ebb.Model) -> list[int]:
    return list(generate(model, PROMPT, TOKENS))


def generation(threads: int) -> str:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    rivals = {
        "ebb": partial(generate_in_ebb, ebb.load(decoder_file(), threads)),
        "onnxruntime": partial(
            generate_in_onnxruntime, onnxruntime.InferenceSession(decoder_file(), options)
        ),
    }
    if rivals["ebb"]() != rivals["onnxruntime"]():
        raise SystemExit("the generated tokens differ")
    seconds = timing.interleave(rivals, 0, rounds=3)
    ours, theirs = (TOKENS / seconds[name] for name in rivals)
    return f"GPT-2, tokens a second: Ebb {ours:.1f}, ONNX Runtime {theirs:.1f}"


def random_lengths(threads: int) -> str:
    """Each request of a stream is at once run again, which is as warm as a run can be."""
    model = ebb.load(models.path("minilm"), threads)
    model.run(models.feeds("minilm", length=129))
    lengths = np.random.default_rng(0).integers(8, 129, REQUESTS)
    seconds = np.zeros((REQUESTS, 2))
    for request, length in enumerate(lengths):
        feeds = models.feeds("minilm", length=length)
        for turn in range(2):
            start = time.perf_counter()
            model.run(feeds)
            seconds[request, turn] = time.perf_counter() - start
    first_of_a_length = np.unique(lengths, return_index=True)[1]
    whole, new = (np.divide(*part.sum(0)) for part in (seconds, seconds[first_of_a_length]))
    return (
        f"MiniLM, {REQUESTS} random lengths from 8 to 128: {whole:.3f} times as long as warm, "
        f"and {new:.3f} times for those that were new"
    )


def first_answer(name: str, threads: int) -> str:
    def once(module: str) -> list[float]:
        script = FIRST_ANSWER.format(module=module, run=RUNS[module])
        return list(json.loads(subprocess.check_output([sys.executable, "-c", script, name, str(threads)])))

    rounds = [[once(module) for module in RUNS] for _ in range(3)]
    ours, theirs = (
        [statistics.median(x[side][field] for x in rounds) for field in (0, 1)] for side in (0, 1)
    )
    return (
        f"{name}, load and first answer: Ebb {ours[0] * 1e3:.0f} ms and {ours[1]:.0f} MiB, "
        f"ONNX Runtime {theirs[0] * 1e3:.0f} ms and {theirs[1]:.0f} MiB"
    )


def main() -> None:
    print(f"{timing.cpu_name()}, ONNX Runtime {onnxruntime.__version__}")
    for count in (1, 2):
        lines = [
            generation(count),
            random_lengths(count),
            first_answer("minilm", count),
            first_answer("resnet50", count),
        ]
        print(f"{count} thread(s)", *lines, sep="\n  ", flush=True)


if __name__ == "__main__":
    main()
