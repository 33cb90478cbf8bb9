"""An autoencoder that prints a few figures in every tenth step."""

import torch
import torch.nn.functional as F
from torch import nn

encoder = nn.Sequential(nn.Linear(100, 64), nn.ELU(), nn.Linear(64, 8)).cuda()
decoder = nn.Sequential(nn.Linear(8, 64), nn.ELU(), nn.Linear(64, 100)).cuda()
optimizer = torch.optim.RMSprop([*encoder.parameters(), *decoder.parameters()], 1e-3)
signals = torch.randn(200, 32, 100, device="cuda")

for step, signal in enumerate(signals):
    code = encoder(signal + 0.1 * torch.randn_like(signal))
    restored = decoder(code)
    loss = F.mse_loss(restored, signal) + 1e-3 * code.abs().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        with torch.no_grad():
            decibels = 10 * torch.log10(signal.var() / (restored - signal).var())
            print(f"step {step}: loss {loss.item():.4f}", end=", ")
            print(f"{decibels.item():.1f} dB", end=", ")
            print(f"{(code.abs() < 0.01).float().mean().item():.0%} of the code is unused")
