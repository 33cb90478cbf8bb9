"""The few driver calls that the suites and notebooks here make."""

import ctypes
from ctypes import byref, c_size_t, c_uint64, c_void_p

MIB = 1 << 20
PTX = b".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry step(.param .u64 data) { ret; }"

cuda = ctypes.CDLL("libcuda.so.1")
context, module, kernel = c_void_p(), c_void_p(), c_void_p()
word, WORD = ctypes.create_string_buffer(4), c_size_t(4)
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuModuleLoadData(byref(module), PTX) == 0
assert cuda.cuModuleGetFunction(byref(kernel), module, b"step") == 0


def allocate(size: int = 64) -> c_uint64:
    address = c_uint64()
    assert cuda.cuMemAlloc_v2(byref(address), c_size_t(size)) == 0
    assert cuda.cuMemsetD8_v2(address, 0, WORD) == 0
    return address


def launch(data: c_uint64) -> None:
    assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, (c_void_p * 1)(ctypes.addressof(data)), None) == 0


def read_each_step(steps: int = 20, copies: int = 1) -> None:
    data = allocate()
    for _ in range(steps):
        launch(data)
        for _ in range(copies):
            cuda.cuMemcpyDtoH_v2(word, data, WORD)  # the helper's readback
