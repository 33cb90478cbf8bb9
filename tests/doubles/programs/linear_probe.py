"""Fits a linear probe to features that are kept on the device, as a list of batches, and then scores it."""

import torch
import torch.nn.functional as F
from torch import nn

probe = nn.Linear(16, 4).cuda()
optimizer = torch.optim.SGD(probe.parameters(), 0.1)
host_batches = [(torch.randn(8, 16), torch.zeros(8, dtype=torch.long)) for _ in range(60)]
batches = [(x.cuda(non_blocking=True), y.cuda(non_blocking=True)) for x, y in host_batches]

for features, labels in batches:
    optimizer.zero_grad()
    F.cross_entropy(probe(features), labels).backward()
    optimizer.step()

right = 0.0
with torch.no_grad():
    for features, labels in batches:
        right += (probe(features).argmax(1) == labels).sum().item()  # <- readback-per-run
