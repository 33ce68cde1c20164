"""A bidirectional LSTM on packed sequences, with the CTC loss."""

import numpy as np

import ebb as torch

nn = torch.nn
rng = np.random.default_rng(0)


class Recognizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(10, 24, num_layers=2, bidirectional=True)
        self.head = nn.Linear(48, 8)

    def forward(self, frames, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(frames, lengths, enforce_sorted=False)
        states, _ = nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], total_length=len(frames))
        return self.head(states).log_softmax(-1)


model = Recognizer()


def train():
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    criterion = nn.CTCLoss()
    for _ in range(10):
        frames = torch.tensor(rng.standard_normal((20, 4, 10))).float()
        lengths, label_counts = torch.tensor(rng.integers(12, 20, 4)), torch.tensor(rng.integers(1, 6, 4))
        loss = criterion(
            model(frames, lengths), torch.tensor(rng.integers(1, 8, (4, 5))), lengths, label_counts
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()
