"""The reference models in PyTorch. Pretrained weights come from huggingface.co."""

from collections.abc import Callable, Sequence

import timm
import torch
import transformers
from torch import Tensor, nn


class Recommender(nn.Module):
    """A small click-through model: 13 dense features and 26 ids, which interact by dot products."""

    def __init__(self) -> None:
        super().__init__()
        self.bottom = nn.Sequential(nn.Linear(13, 128), nn.GLU(), nn.Linear(64, 32), nn.ReLU())
        self.tables = nn.ModuleList(nn.Embedding(10_000, 32) for _ in range(26))
        self.top = nn.Sequential(nn.Linear(32 + 27 * 27, 256), nn.GLU(), nn.Linear(128, 1), nn.Sigmoid())
        # Short vectors keep the final sigmoid off its flat ends, where a wrong answer would not show.
        for table in self.tables.parameters():
            nn.init.normal_(table, std=0.3)

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        features = self.bottom(dense)
        columns = ids.split(1, dim=1)
        rows = [table(column.squeeze(1)) for table, column in zip(self.tables, columns, strict=True)]
        stacked = torch.stack([features, *rows], dim=1)
        interactions = torch.bmm(stacked, stacked.transpose(1, 2)).flatten(1)
        score: Tensor = self.top(torch.cat([features, interactions], dim=1))
        return score


class MiniLM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(
            "sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False
        )

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        result = self.encoder(input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids)
        hidden: Tensor = result.last_hidden_state
        return hidden


class GPT2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.decoder = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        logits: Tensor = self.decoder(input_ids, attention_mask=attention_mask, use_cache=False).logits
        return logits


class Pretrained(nn.Module):
    """A model of `transformers` as a function of up to three tensors, which go to the named arguments."""

    def __init__(self, kind: str, repository: str, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self.model = getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32)
        self.model.config.use_cache = False
        self.inputs, self.outputs = inputs, outputs

    def forward(self, x: Tensor, y: Tensor | None = None, z: Tensor | None = None) -> tuple[Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, (x, y, z), strict=False)))
        return tuple(result[name] for name in self.outputs)


def _mobilenetv2() -> nn.Module:
    """Seeded weights, under batch statistics that fit them, so that the signal reaches the last layer."""
    network: nn.Module = timm.create_model("mobilenetv2_100")
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.weight, 0.5, 1.5)
            nn.init.uniform_(layer.bias, 0.0, 1.5)
    with torch.no_grad():
        network(torch.randn(4, 3, 224, 224))
    return network


_BUILDERS: dict[str, Callable[[], nn.Module]] = {
    "recommender": Recommender,
    "minilm": MiniLM,
    "gpt2": GPT2,
    "mobilenetv2": _mobilenetv2,
    "resnet18": lambda: timm.create_model("resnet18.a1_in1k", pretrained=True),
    "resnet50": lambda: timm.create_model("resnet50.a1_in1k", pretrained=True),
}


def build(name: str) -> nn.Module:
    """The model, in evaluation mode, with the same weights on every call."""
    torch.manual_seed(0)
    return _BUILDERS[name]().eval()
