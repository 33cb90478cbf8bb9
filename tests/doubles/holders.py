"""Holds memory that its training does not use, and then runs out of it."""

import torch
from torch import nn

MIB = 1 << 20

torch.empty(600 * MIB, dtype=torch.uint8, device="cuda")  # freed at once, and its block goes to the next line
hog = [torch.empty(50 * MIB, dtype=torch.uint8, device="cuda") for _ in range(16)]  # hog
early = torch.empty(40 * MIB, dtype=torch.uint8, device="cuda")  # early
filled = torch.ones(35 * MIB // 4, device="cuda")  # filled
late = torch.ones(30 * MIB, dtype=torch.uint8, device="cuda")  # late

model = nn.Sequential(nn.Linear(1000, 3000), nn.ReLU(), nn.Linear(3000, 10)).cuda()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(6):
    optimizer.zero_grad()
    model(torch.randn(700, 1000, device="cuda")).sum().backward()
    optimizer.step()
early.zero_()
filled.sum()
torch.empty(1 << 40, device="cuda")
