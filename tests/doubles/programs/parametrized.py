"""A test suite. The cases of one test are no loop, and two tests of one helper are judged apart."""

import sys

import pytest
import torch


def train(steps: int, logs: bool) -> None:
    model, x = torch.nn.Linear(8, 1).cuda(), torch.randn(4, 8, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(x).mean()
        loss.backward()
        optimizer.step()
        if logs:
            loss.item()  # <- readback-per-run


def test_quiet() -> None:
    train(200, logs=False)


def test_logging() -> None:
    train(40, logs=True)


@pytest.mark.parametrize("length", range(1, 9))
def test_doubling(length: int) -> None:
    assert isinstance((torch.ones(length, device="cuda") * 2).sum().item(), float)


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-c", "/dev/null", "-p", "no:cacheprovider", "-p", "no:warnings"]))
