"""With `LEAK` set, one test keeps a tensor in each step. The others share an optimizer."""

import os

import pytest
import torch


@pytest.fixture(scope="module")
def optimizer() -> torch.optim.Optimizer:
    return torch.optim.AdamW([torch.ones(1 << 20, device="cuda", requires_grad=True)])


@pytest.mark.parametrize("turn", ["first", "second"])
def test_shared_optimizer(optimizer: torch.optim.Optimizer, turn: str) -> None:
    [weights] = optimizer.param_groups[0]["params"]
    for _ in range(3):
        weights.grad = torch.ones_like(weights)
        optimizer.step()


def test_steps() -> None:
    torch.zeros(1 << 22, device="cuda")
    state, kept = torch.zeros(1 << 14, device="cuda"), []
    for _ in range(20):
        output = state * 2
        if "LEAK" in os.environ:
            kept.append(output)
