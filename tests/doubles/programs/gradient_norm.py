"""Clips gradients by a norm that is summed on the host, one parameter at a time."""

import torch
import torch.nn.functional as F
from torch import nn

LIMIT = 1.0

hidden = [module for _ in range(4) for module in (nn.Linear(80, 80), nn.ReLU())]
model = nn.Sequential(*hidden, nn.Linear(80, 1)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01)


def gradient_norm() -> float:
    total = 0.0
    for parameter in model.parameters():
        total += parameter.grad.norm().item() ** 2  # <- readback-per-run
    return float(total**0.5)


for _ in range(50):
    points = torch.randn(64, 80, device="cuda")
    optimizer.zero_grad()
    F.mse_loss(model(points), points.sin().sum(1, keepdim=True)).backward()
    scale = min(1.0, LIMIT / (gradient_norm() + 1e-6))
    for parameter in model.parameters():
        parameter.grad.mul_(scale)
    optimizer.step()
