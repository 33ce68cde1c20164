"""Continues a text, greedily: python generate.py NAME FILE PROMPT"""

import sys
from collections.abc import Iterator

import numpy as np

import ebb


def generate(model: ebb.Model, prompt: list[int], count: int) -> Iterator[int]:
    state = model.new_state(capacity=len(prompt) + count)
    ids = prompt
    for _ in range(count):
        total = len(state) + len(ids)
        feeds = {
            "input_ids": np.array([ids]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(len(state), total)[None],
        }
        ids = [int(state.run(feeds)["logits"][0, -1].argmax())]
        yield ids[0]


if __name__ == "__main__":
    from transformers import AutoTokenizer

    name, path, text = sys.argv[1:]
    tokenizer = AutoTokenizer.from_pretrained(name)
    print(text, end="")
    for token in generate(ebb.load(path), tokenizer.encode(text), 40):
        print(tokenizer.decode([token]), end="", flush=True)
    print()
