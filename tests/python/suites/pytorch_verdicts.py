"""As verdicts.py, in stock PyTorch."""

import copy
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


@pytest.mark.cuvet(allocations=1, pinned=1)
def test_item_pays_for_no_cache(weights: torch.Tensor) -> None:
    weights[:8].view(torch.float32).sum().item()


@pytest.mark.cuvet(allocations=0)
def test_takes_a_cached_tensor() -> None:
    torch.empty(8, device="cuda")  # <- the test holds 1 allocation


@pytest.fixture(scope="module")
def model() -> torch.nn.Module:
    return torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(4))).cuda()


@pytest.mark.cuvet(allocations=0, uploads=0)
def test_second_fixture_on_demand(request: pytest.FixtureRequest) -> None:
    with torch.no_grad():
        request.getfixturevalue("model")[0].bias.add_(1)


def test_each_parameter(model: torch.nn.Module) -> None:
    for parameter in model.parameters():
        parameter.isnan().any().item()
    for own, copied in zip(model.parameters(), copy.deepcopy(model).parameters(), strict=True):
        torch.allclose(own, copied)


def test_reference(model: torch.nn.Module) -> None:
    reference = copy.deepcopy(model).cpu()
    for rows in range(1, 10):
        batch = torch.ones(rows, 8)
        output = model(batch.cuda()).cpu()
        # No kernel runs on the doubles.
        torch.testing.assert_close(output.clamp(0, 0).nan_to_num(), reference(batch) * 0)


def test_independent_cases() -> None:
    for size in range(1, 10):
        assert torch.zeros(size, device="cuda").sum().item() == 0


def test_gradcheck() -> None:
    inputs = [torch.ones(10, device="cuda", dtype=torch.double, requires_grad=True) for _ in range(5)]
    torch.autograd.gradcheck(lambda *all: tuple(it * it for it in all), inputs, raise_exception=False)


def test_steps_with_an_assertion() -> None:
    state = torch.zeros(8, device="cuda")
    for _ in range(10):
        state = state * 2
        assert state.sum().item() == 0  # <- readback-per-run


def normalized(batch: torch.Tensor) -> torch.Tensor:
    return batch / (batch.max().item() + 1)


def test_reference_of_code_that_reads_back() -> None:
    for size in range(1, 10):
        output = normalized(torch.zeros(size, device="cuda"))  # <- readback-per-run
        torch.testing.assert_close(output.cpu().clamp(0, 0).nan_to_num(), torch.zeros(size))
