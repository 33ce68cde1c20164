"""Writes resnet18.onnx, train.npz and held_out.npz into the current folder, for docs/fine-tuning.md."""

import numpy as np
import timm
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

digits = load_digits()
images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 8 - 1
images = torch.nn.functional.interpolate(images, size=32, mode="bilinear").expand(-1, 3, -1, -1)
train, held_out = train_test_split(np.arange(len(images)), test_size=0.2, random_state=0)
for name, rows in (("train", train), ("held_out", held_out)):
    np.savez(f"{name}.npz", image=images[rows].numpy(), target=digits.target[rows])

torch.manual_seed(0)
network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10).eval()
torch.onnx.export(
    network,
    (images[:2].contiguous(),),
    "resnet18.onnx",
    input_names=["image"],
    output_names=["logits"],
    dynamic_shapes=[{0: "batch"}],
    verbose=False,
)
