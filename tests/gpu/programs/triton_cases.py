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


def count(read_each_step: bool = False) -> torch.Tensor:
    values = torch.zeros(scenario.LARGE_BYTES // 4).cuda()
    for _ in range(scenario.STEPS):
        increment[(values.numel() // 1024,)](values, BLOCK=1024)
        if read_each_step:
            print(values[0].item())
    print(values[0].item())
    return values


def case_out_of_bounds() -> None:
    values = count()
    raw_driver.read_past_allocation(values.data_ptr())


def case_use_after_free() -> None:
    address = count().data_ptr()
    torch.cuda.empty_cache()
    # As an integer, because the launcher asks the driver about a pointer. The kernel stores nothing.
    store_if[(1,)](address, 0)
    torch.cuda.synchronize()


def case_device_fault() -> None:
    values = count()
    wild_store[(1,)](values, scenario.WILD_OFFSET)
    scenario.expect_device_fault(torch.cuda.synchronize)


def case_over_budget() -> None:
    count()
    torch.empty(scenario.OVER_BUDGET_BYTES, dtype=torch.uint8, device="cuda")


if __name__ == "__main__":
    scenario.main(globals())
