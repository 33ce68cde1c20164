"""Trains a small network on scikit-learn's handwritten digits with Ebb, and exports it.

    python learn.py MODEL.onnx [DATA.npz]

DATA.npz, if named, receives the images and labels, for learn_digits.cc.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

import ebb
from ebb import nn
from ebb.utils.data import DataLoader, TensorDataset

EPOCHS = 10


def main() -> None:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = ebb.tensor(digits.images[order, None] / 16).float(), ebb.tensor(digits.target[order])
    if len(sys.argv) > 2:
        np.savez(sys.argv[2], images=images.numpy(), labels=labels.numpy())
    held_out = len(labels) // 5

    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32 * 4 * 4, 10)),
    )
    optimizer = ebb.optim.AdamW(network.parameters(), lr=3e-3)
    schedule = ebb.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for x, y in DataLoader(TensorDataset(images[held_out:], labels[held_out:]), 32, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(x), y).backward()
            optimizer.step()
        schedule.step()

    with ebb.no_grad():
        predictions = network.eval()(images[:held_out]).argmax(1)
    print(f"held-out accuracy: {(predictions == labels[:held_out]).float().mean():.1%}")
    print("predictions:", "".join(map(str, predictions.tolist())))
    ebb.export(network, images, sys.argv[1], input_names=["image"], dynamic_axes={"image": {0: "batch"}})


if __name__ == "__main__":
    main()
