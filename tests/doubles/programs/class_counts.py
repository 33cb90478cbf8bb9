"""Evaluates a model. The small loop over the classes is a detail of each batch, and no loop of steps."""

import torch
import torch.nn.functional as F
from torch import nn

CLASSES = 5

model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, CLASSES)).cuda()
counts, total = torch.zeros(CLASSES, device="cuda"), 0.0

with torch.no_grad():
    for _ in range(40):
        x, y = torch.randn(8, 16, device="cuda"), torch.randint(CLASSES, (8,), device="cuda")
        total += F.cross_entropy(model(x), y).item()  # <- readback-per-run
        for label in range(CLASSES):
            counts[label] += (y == label).sum()
