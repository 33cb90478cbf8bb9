"""Tries six widths, each with a new model. Setting up a trial allocates, and its steps do not."""

import torch
from torch import nn


def trial(width: int) -> float:
    model = nn.Sequential(nn.Linear(16, width), nn.ReLU(), nn.Linear(width, 1)).cuda()
    optimizer, x = torch.optim.Adam(model.parameters()), torch.randn(8, 16, device="cuda")
    for _ in range(8):
        loss = model(x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return float(loss.detach())


for power in range(12, 18):
    print(trial(2**power))
    torch.cuda.empty_cache()
