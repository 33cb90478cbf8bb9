"""Trains a tiny transformer with under_pytorch.c preloaded. Prints the nanoseconds in a launch, and between two."""

import ctypes
import time

import torch

STEPS, ROUNDS = 20, 10
hook = ctypes.CDLL(None)
launches, nanoseconds = (ctypes.c_long.in_dll(hook, name) for name in ("launches", "nanoseconds"))
torch.set_num_threads(1)
model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 4)
optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(2, 4, 8)


def train() -> tuple[float, float]:
    launches.value = nanoseconds.value = 0
    start = time.monotonic_ns()
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
    return nanoseconds.value / launches.value, (time.monotonic_ns() - start) / launches.value


hook.begin()
print(*min(train() for _ in range(ROUNDS)))
