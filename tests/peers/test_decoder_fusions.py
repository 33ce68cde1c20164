"""A Llama, as each of PyTorch's exporters writes it, is fused throughout and answers as PyTorch does."""

import numpy as np
import pytest
import torch
import transformers

import ebb
from bench import models
from graph_builder import kernels_of

LAYER = ["rms_norm", "fused_linear", "rotary", "rotary", "attention", "fused_linear"]
LAYER += ["rms_norm", "gated_linear", "fused_linear"]


class Llama(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"vocab_size": 300, "hidden_size": 128, "intermediate_size": 200, "num_hidden_layers": 2}
        config = transformers.LlamaConfig(
            **sizes, num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=True
        )
        self.decoder = transformers.LlamaForCausalLM(config)

    def forward(self, input_ids, attention_mask):
        return self.decoder(input_ids, attention_mask=attention_mask, use_cache=False).logits


def feeds_of(batch, length):
    ids = np.random.default_rng(0).integers(0, 300, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


@pytest.mark.parametrize("exporter", models.EXPORTERS)
def test_a_llama_is_fused_throughout(exporter, tmp_path):
    torch.manual_seed(0)
    network, feeds = Llama().eval(), feeds_of(3, 11)
    open_axes = {name: {0: "batch", 1: "length"} for name in feeds}
    models.export(network, feeds_of(2, 5), open_axes, ["logits"], exporter, tmp_path / "llama.onnx")
    model = ebb.load(tmp_path / "llama.onnx")
    with torch.no_grad():
        expected = network(*map(torch.from_numpy, feeds.values()))
    np.testing.assert_allclose(model.run(feeds)["logits"], expected, atol=1e-5)
    kernels = kernels_of(model, feeds)
    assert kernels[0] == "packed_lookup"
    assert kernels[-len(LAYER) - 2 :] == [*LAYER, "rms_norm", "fused_linear"]
