"""Triton: cubins launched by its own C launcher, on PyTorch's memory."""

import torch
import triton
import triton.language as tl

import raw_driver
import scenario

# Triton reads a kernel's annotations as types of its own, so the kernels' parameters have none.


@triton.jit
def increment(values, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    pointers = values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(pointers, tl.load(pointers) + 1)


@triton.jit
def wild_store(base, offset):  # type: ignore[no-untyped-def]
    tl.store(base + offset, 1.0)


@triton.jit
def store_if(address, wanted):  # type: ignore[no-untyped-def]
    tl.store(address.to(tl.pointer_type(tl.float32)), 1.0, mask=wanted != 0)


@triton.jit
def store_below(values, count):  # type: ignore[no-untyped-def]
    offsets = tl.arange(0, 512)
    tl.store(values + offsets, 7.0, mask=offsets < count)


@triton.jit
def matmul(a, b, c, size):  # type: ignore[no-untyped-def]
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, size, 32):
        inner = start + tl.arange(0, 32)
        total = tl.dot(tl.load(a + rows * size + inner[None, :]), tl.load(b + inner[:, None] * size + columns), total)
    tl.store(c + rows * size + columns, total)


def count(read_each_step: bool = False) -> torch.Tensor:
    values = torch.zeros(scenario.LARGE_BYTES // 4).cuda()
    for _ in range(scenario.STEPS):
        increment[(values.numel() // 1024,)](values, BLOCK=1024)
        if read_each_step:
            print(values[0].item())
    print(values[0].item())
    return values


def case_overrun(faulty: bool = False) -> None:
    values = torch.zeros(256).cuda()
    store_below[(1,)](values, 256 + faulty)
    print(values.cpu().sum().item())


def case_matmul() -> None:
    """Tensor cores and asynchronous copies. Small whole numbers keep the product exact."""
    a, b = ((torch.arange(256 * 256) % period).reshape(256, 256).half().cuda() for period in (5, 7))
    product = torch.zeros(256, 256).cuda()
    matmul[(4, 4)](a, b, product, 256)
    print(product.cpu().double().sum().item())


def case_out_of_bounds() -> None:
    values = count()
    raw_driver.read_past_allocation(values.data_ptr())


def case_use_after_free() -> None:
    address = count().data_ptr()
    torch.cuda.empty_cache()
    # As an integer, because the launcher asks the driver about a pointer.
    store_if[(1,)](address, 2)
    scenario.expect_device_fault(torch.cuda.synchronize)


def case_device_fault() -> None:
    values = count()
    wild_store[(1,)](values, scenario.WILD_OFFSET)
    scenario.expect_device_fault(torch.cuda.synchronize)


def case_over_budget() -> None:
    count()
    torch.empty(scenario.OVER_BUDGET_BYTES, dtype=torch.uint8, device="cuda")


if __name__ == "__main__":
    scenario.main(globals())
