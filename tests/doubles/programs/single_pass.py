"""Checks a deep network's initialization in one forward pass. It has layers, and no loop of steps."""

import torch
from torch import nn

layers = nn.ModuleList(nn.Sequential(nn.Linear(96, 96), nn.LayerNorm(96), nn.ReLU()) for _ in range(32)).cuda()

with torch.no_grad():
    hidden = torch.randn(128, 96, device="cuda")
    for depth, layer in enumerate(layers):
        hidden = layer(hidden)
        print(f"layer {depth}: deviation {hidden.std().item():.3f}")
