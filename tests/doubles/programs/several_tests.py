"""A test suite in one process. Each test has its own loop, and the faulty one is neither last nor longest."""

import unittest

import torch
import torch.nn.functional as F
from torch import nn


class Regression(unittest.TestCase):
    def setUp(self) -> None:
        self.model = nn.Sequential(nn.Linear(12, 32), nn.Tanh(), nn.Linear(32, 1)).cuda()
        self.points = torch.randn(64, 12, device="cuda")
        self.heights = self.points.sum(1, keepdim=True)

    def step(self, optimizer: torch.optim.Optimizer) -> torch.Tensor:
        optimizer.zero_grad()
        loss = F.mse_loss(self.model(self.points), self.heights)
        loss.backward()
        optimizer.step()
        return loss.detach()

    def test_adam_fits(self) -> None:
        optimizer = torch.optim.Adam(self.model.parameters(), 0.05)
        for _ in range(80):
            loss = self.step(optimizer)
        self.assertLess(loss.item(), 1.0)

    def test_loss_stays_bounded(self) -> None:
        optimizer = torch.optim.SGD(self.model.parameters(), 0.01)
        for _ in range(40):
            self.assertLess(self.step(optimizer).item(), 100.0)  # <- readback-per-run

    def test_noise_moves_predictions_little(self) -> None:
        worst = torch.zeros((), device="cuda")
        with torch.no_grad():
            for _ in range(60):
                moved = self.model(self.points + 1e-3 * torch.randn_like(self.points)) - self.model(self.points)
                worst = torch.maximum(worst, moved.abs().max())
        self.assertLess(worst.item(), 0.1)

    def test_sgd_fits(self) -> None:
        optimizer = torch.optim.SGD(self.model.parameters(), 0.01)
        for _ in range(200):
            loss = self.step(optimizer)
        self.assertLess(loss.item(), 1.0)


unittest.main()
