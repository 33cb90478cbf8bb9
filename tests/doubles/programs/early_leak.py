"""Calibrates a scale, keeping every activation though it needs only their maximum, and then trains for long."""

import torch
import torch.nn.functional as F
from torch import nn

backbone, head = nn.Linear(16, 1024).cuda().requires_grad_(False), nn.Linear(1024, 10).cuda()

activations = []
largest = torch.zeros((), device="cuda")
for _ in range(40):
    sample = torch.randn(4096, 16, device="cuda")
    activations.append(backbone(sample))  # <- leak
    largest = torch.maximum(largest, activations[-1].max())

optimizer = torch.optim.Adam(head.parameters())
for _ in range(200):
    features, labels = torch.randn(32, 16, device="cuda"), torch.randint(10, (32,), device="cuda")
    loss = F.cross_entropy(head(backbone(features) / largest), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item())
