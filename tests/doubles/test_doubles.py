"""The doubles themselves, as PyTorch and a client of the driver see them."""

import ctypes
import importlib
import os
import subprocess
import sys
import time
from types import ModuleType

import pytest

KERNEL_MS = 50
# Half a second of work, which even a busy host does not sleep through between two calls.
KERNELS = 10
BUSY_MS = KERNELS * KERNEL_MS
NOT_SUPPORTED = 801


@pytest.fixture(scope="module")
def slow_torch() -> ModuleType:
    torch = importlib.import_module("torch")
    # The driver reads this at the first launch. In os.environ it would reach programs that other tests start meanwhile.
    os.putenv("DOUBLES_KERNEL_US", str(KERNEL_MS * 1000))
    torch.ones(1, device="cuda")
    os.unsetenv("DOUBLES_KERNEL_US")
    return torch


@pytest.fixture
def torch(slow_torch: ModuleType) -> ModuleType:
    """PyTorch on an idle device."""
    slow_torch.cuda.synchronize()
    return slow_torch


def keep_busy(torch: ModuleType) -> None:
    for _ in range(KERNELS):
        torch.ones(1, device="cuda")


def python(code: str, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)


def test_work_is_not_ready_until_its_time_has_passed(torch: ModuleType) -> None:
    stream = torch.cuda.current_stream()
    started = time.monotonic()
    keep_busy(torch)
    done = stream.record_event()
    assert not stream.query()
    assert not done.query()
    done.synchronize()
    assert time.monotonic() - started >= BUSY_MS / 1000
    assert stream.query()
    assert done.query()


def test_events_time_kernels_copies_and_graphs(torch: ModuleType) -> None:
    x, y = torch.empty(4, 4, device="cuda"), torch.empty(4, 4, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.add_(1).add_(1).add_(1)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    # While the host is ahead of the device, no idle time falls between the events.
    keep_busy(torch)
    start.record()
    x.add_(1)
    y.copy_(x)
    graph.replay()
    end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) == pytest.approx(5 * KERNEL_MS)


def test_only_an_event_orders_two_streams(torch: ModuleType) -> None:
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    keep_busy(torch)
    assert side.query()
    side.wait_stream(main)
    assert not side.query()
    side.synchronize()
    assert main.query()


def test_a_readback_waits_unless_it_goes_to_pinned_memory(torch: ModuleType) -> None:
    values = [1.0, 2.0, 3.0]
    x, pinned = torch.tensor(values, device="cuda"), torch.empty(3, pin_memory=True)
    keep_busy(torch)
    pinned.copy_(x, non_blocking=True)
    assert not torch.cuda.current_stream().query()
    assert torch.empty(3).copy_(x, non_blocking=True).tolist() == values
    assert torch.cuda.current_stream().query()


def test_a_device_runs_out_of_memory(torch: ModuleType) -> None:
    with pytest.raises(torch.OutOfMemoryError, match=r"total capacity of 8\.00 GiB"):
        torch.empty(9 << 30, dtype=torch.uint8, device="cuda")


def test_the_profiler_records_the_host(torch: ModuleType, capfd: pytest.CaptureFixture[str]) -> None:
    with torch.profiler.profile() as profile:
        torch.ones(1, device="cuda")
    assert "aten::ones" in {event.name for event in profile.events()}
    assert "doubles:" not in capfd.readouterr().err


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_products_take_device_time(torch: ModuleType, dtype: str) -> None:
    batch = torch.empty(2, 8, 8, dtype=getattr(torch, dtype), device="cuda")
    matrix, vector = batch[0], batch[0, 0]
    products = [(batch, batch), (matrix, matrix), (matrix, vector), (vector, vector)]
    started = time.monotonic()
    for left, right in products:
        torch.matmul(left, right)
    torch.cuda.synchronize()
    assert time.monotonic() - started >= len(products) * KERNEL_MS / 1000


def test_a_missing_function_fails_and_says_so(torch: ModuleType, capfd: pytest.CaptureFixture[str]) -> None:
    with pytest.raises(RuntimeError, match="cuFFT"):
        torch.fft.fft(torch.empty(8, dtype=torch.complex64, device="cuda"))
    assert "doubles: cufftCreate is not implemented" in capfd.readouterr().err


def test_variables_set_the_devices_and_the_value_of_a_scalar() -> None:
    code = "import torch; print(torch.cuda.device_count(), torch.tensor(1, device='cuda:2').to('cuda:1').item())"
    result = python(code, DOUBLES_DEVICES="3", DOUBLES_SCALAR="7")
    assert (result.stdout, result.stderr) == ("3 7\n", "")


def test_a_mistyped_variable_ends_the_process() -> None:
    code = "import ctypes; ctypes.CDLL('libcuda.so.1').cuDeviceGet(ctypes.byref(ctypes.c_int()), 0)"
    result = python(code, DOUBLES_DEVICES="two")
    assert (result.returncode, result.stderr) == (2, "doubles: DOUBLES_DEVICES must be a whole number from 1 to 16\n")


def test_the_driver_refuses_private_tables() -> None:
    table, identifier = ctypes.c_void_p(1), ctypes.create_string_buffer(16)
    assert ctypes.CDLL("libcuda.so.1").cuGetExportTable(ctypes.byref(table), identifier) == NOT_SUPPORTED
    assert table.value is None
