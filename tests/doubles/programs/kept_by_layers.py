"""One forward pass, whose layers each keep their activations and a cache. That growth is no leak."""

import torch
from torch import nn

layers = nn.ModuleList(nn.Sequential(nn.Linear(256, 256), nn.ReLU()) for _ in range(16)).cuda()
hidden, cache = torch.randn(256, 256, device="cuda"), []
for layer in layers:
    hidden = layer(hidden)
    cache.append(hidden * 2)
