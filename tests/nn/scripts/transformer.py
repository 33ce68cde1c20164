"""A causal language model with tied embeddings: one built-in layer, and one written out."""

import numpy as np

import ebb as torch

nn, F = torch.nn, torch.nn.functional
rng = np.random.default_rng(0)
WORDS, WIDTH, LENGTH = 50, 32, 12


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Sequential(nn.GELU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, x):
        batch, length, _ = x.size()
        parts = self.qkv(self.norm(x)).split(WIDTH, dim=2)
        q, k, v = (part.view(batch, length, 4, -1).transpose(1, 2) for part in parts)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + self.out(y.transpose(1, 2).contiguous().view(batch, length, WIDTH))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.places = nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.layer = nn.TransformerEncoderLayer(WIDTH, 4, 64, dropout=0.0, batch_first=True)
        self.block = Block()
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.words.weight
        nn.init.normal_(self.words.weight, std=0.2)

    def forward(self, ids):
        length = ids.size(1)
        future = nn.Transformer.generate_square_subsequent_mask(length)
        return self.head(self.block(self.layer(self.words(ids) + self.places[:length], future)))


model = Model()


def train():
    # The gradient of the keys' bias is zero but for rounding, which the default eps would magnify into steps.
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, eps=1e-5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=10)
    for _ in range(10):
        text = torch.tensor(rng.integers(WORDS, size=(4, LENGTH + 1)))
        loss = F.cross_entropy(model(text[:, :-1]).view(-1, WORDS), text[:, 1:].reshape(-1))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        yield loss.item()
