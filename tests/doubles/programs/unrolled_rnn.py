"""Trains a recurrent cell that is unrolled by hand.

The time steps share their weights, as tokens do. But one backward pass covers them all, so the batch is the step.
"""

import torch
import torch.nn.functional as F
from torch import nn

BATCHES, LENGTH, ROWS, LETTERS, WIDTH = 40, 16, 8, 60, 48

embed, cell, project = nn.Embedding(LETTERS, WIDTH), nn.GRUCell(WIDTH, WIDTH), nn.Linear(WIDTH, LETTERS)
model = nn.ModuleList([embed, cell, project]).cuda()
optimizer = torch.optim.Adam(model.parameters(), 2e-3)

for text in torch.randint(LETTERS, (BATCHES, LENGTH + 1, ROWS), device="cuda"):
    hidden, loss = torch.zeros(ROWS, WIDTH, device="cuda"), torch.zeros((), device="cuda")
    for t in range(LENGTH):
        hidden = cell(embed(text[t]), hidden)
        loss = loss + F.cross_entropy(project(hidden), text[t + 1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"{loss.item() / LENGTH:.3f}")  # <- readback-per-run
