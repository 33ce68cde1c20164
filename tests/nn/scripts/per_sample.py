"""Gradients clipped sample by sample, as in differentially private training."""

import numpy as np

import ebb as torch

nn, F = torch.nn, torch.nn.functional
rng = np.random.default_rng(0)
model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.GroupNorm(2, 4), nn.Tanh(), nn.Flatten(), nn.Linear(64, 3))


def sample_loss(parameters, image, label):
    logits = torch.func.functional_call(model, parameters, (image.unsqueeze(0),))
    return F.cross_entropy(logits, label.unsqueeze(0))


def train():
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05, initial_accumulator_value=0.01)
    per_sample = torch.vmap(torch.func.grad_and_value(sample_loss), in_dims=(None, 0, 0))
    for _ in range(10):
        images = torch.tensor(rng.standard_normal((8, 1, 6, 6), np.float32))
        parameters = {name: p.detach() for name, p in model.named_parameters()}
        gradients, losses = per_sample(parameters, images, torch.tensor(rng.integers(3, size=8)))
        norms = torch.cat([g.flatten(1) for g in gradients.values()], dim=1).norm(dim=1)
        weights = (4 / norms).clamp(max=1.0) / len(images)
        for name, p in model.named_parameters():
            p.grad = torch.einsum("i,i...->...", weights, gradients[name])
        optimizer.step()
        yield losses.mean().item()
