"""Exports a causal language model with its key-value cache: python export.py NAME FILE"""

import sys

import torch
import transformers
from torch import Tensor, nn


class Decoder(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, position_ids: Tensor, *past: Tensor
    ) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(
            input_ids, attention_mask=attention_mask, position_ids=position_ids, past_key_values=cache
        )
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(name: str, path: str) -> None:
    decoder = Decoder(name).eval()
    ids, positions = torch.ones(2, 3, dtype=torch.int64), torch.arange(3).repeat(2, 1)
    with torch.no_grad():
        _, *past = decoder(ids, torch.ones_like(ids), positions)
    layers = [f"{layer}.{kind}" for layer in range(len(past) // 2) for kind in ("key", "value")]
    axes = {
        "input_ids": {0: "batch", 1: "new"},
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": {0: "batch", 1: "new"},
    }
    axes |= {f"past_key_values.{layer}": {0: "batch", 2: "past"} for layer in layers}
    example = (ids, torch.ones(2, 6, dtype=torch.int64), positions + 3, *past)
    outputs = ["logits", *(f"present.{layer}" for layer in layers)]
    with torch.no_grad():
        torch.onnx.export(
            decoder,
            example,
            path,
            input_names=[*axes],
            output_names=outputs,
            dynamic_axes=axes,
            dynamo=False,
            opset_version=17,
        )


if __name__ == "__main__":
    export(*sys.argv[1:])
