"""The program that test_pull_requests.py edits, as pull requests would. Its logging is a known finding."""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def train() -> None:
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    data = TensorDataset(torch.randn(1280, 64), torch.zeros(1280, dtype=torch.long))
    history: list[object] = []
    for step, (x, y) in enumerate(DataLoader(data, batch_size=32, num_workers=0, pin_memory=True)):
        loss = F.cross_entropy(model(x.cuda(non_blocking=True)), y.cuda(non_blocking=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append((step, loss.item()))


train()
# PyTorch aborts if Python shuts down before autograd's thread has taken the GIL a last time.
time.sleep(0.2)
