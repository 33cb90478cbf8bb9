"""Gradient accumulation. A micro-batch is a step, so a readback for each update is in one step of eight."""

# case each_micro_batch: --log-micro-batches
# case each_update: --log-every 1
# case tenth_update: --log-every 10

import argparse

import torch
import torch.nn.functional as F
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--log-micro-batches", action="store_true")
parser.add_argument("--log-every", type=int, default=0, metavar="UPDATES")
options = parser.parse_args()

UPDATES, MICRO_BATCHES = 30, 8

model = nn.Sequential(nn.Linear(48, 192), nn.GELU(), nn.LayerNorm(192), nn.Linear(192, 20)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 3e-4)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, UPDATES)
features, labels = torch.randn(4096, 48, device="cuda"), torch.randint(20, (4096,), device="cuda")

for update in range(1, UPDATES + 1):
    total = torch.zeros((), device="cuda")
    for _ in range(MICRO_BATCHES):
        rows = torch.randint(len(features), (16,), device="cuda")
        loss = F.cross_entropy(model(features[rows]), labels[rows]) / MICRO_BATCHES
        loss.backward()
        total += loss.detach()
        if options.log_micro_batches:
            print(f"  {loss.item():.4f}")  # <- readback-per-run in each_micro_batch
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    optimizer.zero_grad()
    if options.log_every and update % options.log_every == 0:
        print(f"update {update}: {total.item():.4f}")
