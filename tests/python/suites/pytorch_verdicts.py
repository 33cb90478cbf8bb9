"""As verdicts.py, in stock PyTorch."""

import os

import pytest
import torch

MIB = 1 << 20


def mebibytes(count: int) -> torch.Tensor:
    return torch.zeros(count * MIB, dtype=torch.uint8, device="cuda")


def train(logs: bool) -> None:
    model = torch.nn.Linear(64, 64).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batch = torch.ones(8, 64, device="cuda")
    for _ in range(12):
        loss = model(batch).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if logs:
            loss.item()


@pytest.fixture(scope="module")
def weights() -> torch.Tensor:
    return mebibytes(256)


@pytest.mark.cuvet(readbacks=0, device="1MiB")
def test_first_product_pays_for_no_workspace() -> None:
    train(logs=False)


def test_second_training() -> None:
    train(logs=False)


def test_item() -> None:
    train(logs=True)  # <- readback-per-run


@pytest.mark.cuvet(device="101MiB")
def test_fills_the_cache(weights: torch.Tensor) -> None:
    mebibytes(100)


@pytest.mark.cuvet(device="32MiB")
def test_takes_from_the_cache() -> None:
    mebibytes(64)  # <- range-budget


def test_gets_a_whole_block_unless_one_is_cached() -> None:
    mebibytes(19)


def test_grows() -> None:
    mebibytes(int(os.environ.get("MEBIBYTES", 8)))
