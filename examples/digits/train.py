"""Trains digits.onnx, a small convolutional network, on the 8x8 handwritten digits in scikit-learn.

The data is the test set of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository, CC BY 4.0). Ten held-out images, 0 to 9 in order, go to samples.npz.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
HELD_OUT = 297


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[order, None]
    labels = torch.tensor(digits.target)[order]

    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32 * 4 * 4, 10)),
    )
    optimizer = torch.optim.AdamW(network.parameters(), lr=2e-3)
    for _ in range(12):
        for batch in (HELD_OUT + torch.randperm(len(labels) - HELD_OUT)).split(50):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(network(images[batch]), labels[batch]))
            optimizer.step()

    classifier = nn.Sequential(network, nn.Softmax(dim=1)).eval()
    images, labels = images[:HELD_OUT], labels[:HELD_OUT]
    print(f"held-out accuracy: {(classifier(images).argmax(1) == labels).float().mean():.1%}")
    samples = torch.stack([images[labels == digit][0] for digit in range(10)])
    np.savez_compressed(HERE / "samples.npz", image=samples.numpy())
    torch.onnx.export(
        classifier,
        (samples,),
        HERE / "digits.onnx",
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
