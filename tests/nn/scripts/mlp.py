"""A perceptron, with SGD, a data loader and a schedule."""

import numpy as np

import ebb as torch

nn = torch.nn
rng = np.random.default_rng(0)
model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 64), nn.GLU(), nn.Linear(32, 5))


def train():
    x = torch.tensor(rng.standard_normal((75, 20)), dtype=torch.float32)
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(x, x[:, :5].argmax(dim=1)), batch_size=16
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
    for _ in range(2):
        for inputs, labels in loader:
            optimizer.zero_grad()
            loss = criterion(model(inputs), labels)
            loss.backward()
            optimizer.step()
            yield loss.item()
        schedule.step()
