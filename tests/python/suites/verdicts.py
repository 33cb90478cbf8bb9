"""A test that must fail has the rule on the line that is to blame, after `<-`."""

import subprocess
import sys
import threading
import unittest
from collections.abc import Iterator
from ctypes import c_uint64

import pytest

import cuvet
from simulated import MIB, WORD, allocate, context, cuda, launch, read_each_step, word


@pytest.fixture(scope="module")
def weights() -> Iterator[c_uint64]:
    read_each_step()
    data = allocate(64 * MIB)
    yield data
    cuda.cuMemFree_v2(data)


def test_without_cuda() -> None:
    assert sys.flags.dev_mode


def test_readback_in_each_step() -> None:
    data = allocate()
    for _ in range(20):
        launch(data)
        cuda.cuMemcpyDtoH_v2(word, data, WORD)  # <- readback-per-run


@pytest.mark.parametrize("case", range(10))
def test_tests_are_no_loop(case: int, weights: c_uint64) -> None:
    launch(weights)
    cuda.cuMemcpyDtoH_v2(word, weights, WORD)


@pytest.fixture
def layers() -> list[c_uint64]:
    return [allocate() for _ in range(8)]


def test_parts_from_a_fixture(layers: list[c_uint64]) -> None:
    for layer in layers:
        launch(layer)
        cuda.cuMemcpyDtoH_v2(word, layer, WORD)


def test_helper() -> None:
    read_each_step()  # <- readback-per-run


def test_same_helper_again() -> None:
    read_each_step()  # <- readback-per-run


def test_same_helper_once() -> None:
    read_each_step(steps=1)


def test_use_after_free() -> None:
    data = allocate()
    cuda.cuMemFree_v2(data)
    cuda.cuMemcpyDtoH_v2(word, data, WORD)  # <- illegal-address


@pytest.mark.cuvet(readbacks=0, device="2MiB")
def test_within_budgets(weights: c_uint64) -> None:
    launch(weights)
    cuda.cuMemFree_v2(allocate(2 * MIB))


@pytest.mark.cuvet(device="2MiB")
def test_over_memory_budget(weights: c_uint64) -> None:
    allocate(2 * MIB + 1)  # <- range-budget


@pytest.mark.cuvet(readbacks=0)
class TestMarkedClass:
    def test_readback(self, weights: c_uint64) -> None:
        cuda.cuMemcpyDtoH_v2(word, weights, WORD)  # <- range-budget

    @pytest.mark.cuvet(ignore=True)
    def test_ignored_with_a_budget(self) -> None:
        read_each_step()  # <- range-budget

    @pytest.mark.cuvet(readbacks=None, ignore=True, device=1.5e9)
    def test_ignored_within_a_budget(self) -> None:
        read_each_step()

    @pytest.mark.cuvet(readbacks=1)
    def test_own_marker(self, weights: c_uint64) -> None:
        cuda.cuMemcpyDtoH_v2(word, weights, WORD)

    def test_other_thread(self, weights: c_uint64) -> None:
        def work() -> None:
            cuda.cuCtxSetCurrent(context)
            cuda.cuMemcpyDtoH_v2(word, weights, WORD)  # <- range-budget

        thread = threading.Thread(target=work)
        thread.start()
        thread.join()


@pytest.mark.cuvet(readbacks=0)  # <- no-evidence
def test_budget_without_cuda() -> None:
    pass


@pytest.mark.cuvet(redbacks=0)  # <- `readbacks`
def test_misspelt_budget() -> None:
    pass


@pytest.mark.cuvet(ignore=True)
def test_ignored() -> None:
    read_each_step()


def test_ranges_of_cuvet_toml() -> None:
    with cuvet.range("warmup"):
        read_each_step()
    data = allocate()
    with cuvet.range("decode"):
        cuda.cuMemcpyDtoH_v2(word, data, WORD)  # <- the range `decode`


def test_child_process() -> None:  # <- readback-per-run
    subprocess.run([sys.executable, "-c", "import simulated; simulated.read_each_step()"], check=True)


def test_own_failure() -> None:
    read_each_step()
    raise ValueError("its own")  # <- its own


@pytest.mark.xfail(strict=True)
def test_expected_finding() -> None:
    read_each_step()


class TestOfUnittest(unittest.TestCase):
    def setUp(self) -> None:
        self.data = allocate(4 * MIB)

    @pytest.mark.cuvet(device="1MiB")
    def test_set_up_is_a_fixture(self) -> None:
        launch(self.data)

    def test_method(self) -> None:
        read_each_step()  # <- readback-per-run


@pytest.mark.cuvet(launches=9_999, all_threads=False)
def test_many_calls_beside_a_busy_thread() -> None:
    """It spans many chunks, which `record` moves meanwhile, and its thread goes on into the next test."""

    def work() -> None:
        cuda.cuCtxSetCurrent(context)
        data = allocate()
        for _ in range(30_000):
            launch(data)

    threading.Thread(target=work).start()
    data = allocate()
    for _ in range(10_000):
        launch(data)  # <- the test holds 10000 launches


@pytest.mark.cuvet(launches=1000, all_threads=False)
def test_launches_are_counted_once() -> None:
    data = allocate()
    for _ in range(1000):
        launch(data)
