"""Simulates heat flow, and in every tenth step keeps a snapshot of 25 MiB on the device."""

import torch

SIDE = 2560

heat, change = torch.rand(SIDE, SIDE, device="cuda"), torch.empty(SIDE - 2, SIDE - 2, device="cuda")
snapshots = []
for step in range(200):
    torch.add(heat[:-2, 1:-1], heat[2:, 1:-1], out=change)
    change.add_(heat[1:-1, :-2]).add_(heat[1:-1, 2:]).sub_(heat[1:-1, 1:-1], alpha=4)
    heat[1:-1, 1:-1].add_(change, alpha=0.2)
    if step % 10 == 0:
        snapshots.append(heat.clone())  # <- leak
print((snapshots[-1] - snapshots[-2]).abs().max().item())
