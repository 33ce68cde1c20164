"""A residual convolutional network with batch norm."""

import numpy as np

import ebb as torch

nn, F = torch.nn, torch.nn.functional
rng = np.random.default_rng(0)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(inplace=True))
        self.conv = nn.Conv2d(16, 16, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(16)
        self.down = nn.Conv2d(16, 24, 3, stride=2)
        self.head = nn.Linear(24 * 2 * 2, 10)

    def forward(self, x):
        x = F.max_pool2d(self.stem(x), 2)
        y = self.norm(self.conv(x))
        y += x
        y = F.hardswish(self.down(F.relu(y)))
        return F.log_softmax(self.head(torch.flatten(y, 1)), dim=1)


model = Network()


def train():
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9, nesterov=True)
    for _ in range(10):
        images = torch.from_numpy(rng.standard_normal((8, 3, 12, 12), np.float32))
        loss = F.nll_loss(model(images), torch.from_numpy(rng.integers(10, size=8)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()
