"""Tracks averages with a helper that reads back, and that two lines of the step call."""

import torch
import torch.nn.functional as F
from torch import nn


class Meter:
    def __init__(self) -> None:
        self.total, self.count = 0.0, 0

    def add(self, value: torch.Tensor) -> None:
        self.total += value.item()  # <- readback-per-run
        self.count += 1

    def mean(self) -> float:
        return self.total / self.count


model = nn.Sequential(nn.Linear(50, 100), nn.ReLU(), nn.Linear(100, 4)).cuda()
optimizer = torch.optim.Adagrad(model.parameters())
losses, accuracies = Meter(), Meter()

for _ in range(60):
    features = torch.randn(32, 50, device="cuda")
    labels = features[:, :4].argmax(1)
    logits = model(features)
    loss = F.cross_entropy(logits, labels)
    losses.add(loss)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    accuracies.add((logits.argmax(1) == labels).float().mean())
print(f"loss {losses.mean():.3f}, accuracy {accuracies.mean():.1%}")
