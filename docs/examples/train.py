"""Trains a small classifier. docs/tutorial.md finds and fixes its three mistakes."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

data = TensorDataset(torch.randn(6400, 256), torch.randint(10, (6400,)))
loader = DataLoader(data, batch_size=128)
model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

total_loss, confidence = 0.0, 0.0
for x, y in loader:
    x, y = x.cuda(), y.cuda()
    loss = nn.functional.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total_loss += loss.item()
    confidence += model(x).softmax(1).amax(1).mean()

print(f"loss {total_loss / len(loader):.3f}, confidence {confidence / len(loader):.3f}")
