"""A generator and a discriminator, each with its own optimizer."""

# case quiet:
# case logged: --history

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--history", action="store_true", help="keep both losses of each step, for a plot")
options = parser.parse_args()

STEPS, BATCH, NOISE, PIXELS = 60, 64, 32, 196

generator = nn.Sequential(nn.Linear(NOISE, 128), nn.LeakyReLU(0.2), nn.Linear(128, PIXELS), nn.Tanh()).cuda()
discriminator = nn.Sequential(nn.Linear(PIXELS, 128), nn.LeakyReLU(0.2), nn.Linear(128, 1)).cuda()
g_optimizer = torch.optim.Adam(generator.parameters(), 2e-4, betas=(0.5, 0.999))
d_optimizer = torch.optim.Adam(discriminator.parameters(), 2e-4, betas=(0.5, 0.999))
criterion = nn.BCEWithLogitsLoss()
images = torch.rand(STEPS * BATCH, PIXELS, device="cuda") * 2 - 1
genuine, forged = torch.ones(BATCH, 1, device="cuda"), torch.zeros(BATCH, 1, device="cuda")

d_history, g_history = [], []
for real in images.split(BATCH):
    fake = generator(torch.randn(BATCH, NOISE, device="cuda"))

    d_optimizer.zero_grad()
    d_loss = criterion(discriminator(real), genuine) + criterion(discriminator(fake.detach()), forged)
    d_loss.backward()
    d_optimizer.step()

    g_optimizer.zero_grad()
    g_loss = criterion(discriminator(fake), genuine)
    g_loss.backward()
    g_optimizer.step()

    if options.history:
        d_history.append(d_loss.item())  # <- readback-per-run in logged
        g_history.append(g_loss.item())  # <- readback-per-run in logged
print(f"discriminator {d_loss.item():.3f}, generator {g_loss.item():.3f}")
