"""CuPy: kernels compiled with NVRTC, and its memory pool."""

import cupy
import numpy as np

import raw_driver
import scenario

STORES = """
extern "C" __global__ void wild_store(float *base, long long offset) { base[offset] = 1; }
extern "C" __global__ void store_if(float *base, int wanted) { if (wanted) *base = 1; }
extern "C" __global__ void store_below(float *values, int count) { if (threadIdx.x < count) values[threadIdx.x] = 7; }
"""


def count(read_each_step: bool = False) -> cupy.ndarray:
    values = cupy.asarray(np.zeros(scenario.LARGE_BYTES // 4, dtype=np.float32))
    for _ in range(scenario.STEPS):
        values += 1
        if read_each_step:
            print(values[0].item())
    print(values[0].item())
    return values


def case_overrun(faulty: bool = False) -> None:
    cupy.cuda.set_allocator(None)
    values = cupy.asarray(np.zeros(256, dtype=np.float32))
    cupy.RawKernel(STORES, "store_below")((1,), (512,), (values, np.int32(256 + faulty)))
    print(values.get().sum())


def case_arithmetic() -> None:
    """CuPy's own elementwise, indexing and reduction kernels. Whole numbers keep the sums exact in any order."""
    values = cupy.asarray(np.arange(64 * 64, dtype=np.float32).reshape(64, 64) % 7)
    rows = cupy.asarray(np.arange(63, -1, -3))
    print((values[rows] * 2 + values.T[rows]).sum(axis=1).get().tolist())


def case_out_of_bounds() -> None:
    values = count()
    raw_driver.read_past_allocation(values.data.ptr)


def case_use_after_free() -> None:
    store_if = cupy.RawKernel(STORES, "store_if")
    store_if.compile()
    address = count().data.ptr
    cupy.get_default_memory_pool().free_all_blocks()
    store_if((1,), (1,), (np.uint64(address), np.int32(1)))
    scenario.expect_device_fault(cupy.cuda.runtime.deviceSynchronize)


def case_unpooled() -> None:
    """With no pool, an array's memory goes back to the driver with the array."""
    cupy.cuda.set_allocator(None)
    raw_driver.read_freed(count().data.ptr)


def case_device_fault() -> None:
    values = count()
    cupy.RawKernel(STORES, "wild_store")((1,), (1,), (values, np.int64(scenario.WILD_OFFSET)))
    scenario.expect_device_fault(cupy.cuda.runtime.deviceSynchronize)


def case_over_budget() -> None:
    count()
    cupy.empty(scenario.OVER_BUDGET_BYTES, dtype=np.uint8)


if __name__ == "__main__":
    scenario.main(globals())
