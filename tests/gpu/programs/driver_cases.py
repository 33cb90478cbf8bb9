"""The driver API alone. These cases also run on the simulated driver, which tests the suite itself."""

from ctypes import byref, c_size_t, c_uint32, c_uint64

import raw_driver as cu
import scenario

BYTES = 2 << 20


def allocate(size: int) -> int:
    address = c_uint64()
    cu.call("cuMemAlloc_v2", byref(address), c_size_t(size))
    return address.value


def read(address: int) -> int:
    value = c_uint32()
    cu.call("cuMemcpyDtoH_v2", byref(value), c_uint64(address), c_size_t(4))
    return value.value


def count(read_each_step: bool = False) -> int:
    cu.enter_primary_context()
    counter = allocate(BYTES)
    cu.call("cuMemcpyHtoD_v2", c_uint64(counter), bytes(BYTES), c_size_t(BYTES))
    for _ in range(scenario.STEPS):
        cu.launch("increment", counter)
        if read_each_step:
            print(read(counter))
    total = read(counter)
    assert total == scenario.STEPS, total
    print(total)
    return counter


def case_clean() -> None:
    cu.call("cuMemFree_v2", c_uint64(count()))


def case_out_of_bounds() -> None:
    cu.read_past_allocation(count())


def case_use_after_free() -> None:
    counter = count()
    cu.call("cuMemFree_v2", c_uint64(counter))
    cu.read_freed(counter)


def case_device_fault() -> None:
    cu.launch_wild_store(count())
    scenario.expect_device_fault(cu.synchronize)


def case_over_budget() -> None:
    count()
    allocate(scenario.OVER_BUDGET_BYTES)


if __name__ == "__main__":
    scenario.main(globals())
