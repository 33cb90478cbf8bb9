"""Adds 0.5 x to y ten times with cuda-bindings, and prints the two device addresses and y as JSON."""

import ctypes
import json
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

N = 1000


def ok(answer: tuple[Any, ...]) -> Any:
    if answer[0] != cu.CUresult.CUDA_SUCCESS:
        raise RuntimeError(answer[0])
    return answer[-1]


ok(cu.cuInit(0))
device = ok(cu.cuDeviceGet(0))
ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(device))))
module = ok(cu.cuModuleLoadData(Path(__file__).with_name("saxpy.ptx").read_bytes() + b"\0"))
saxpy = ok(cu.cuModuleGetFunction(module, b"saxpy"))
stream = ok(cu.cuStreamCreate(0))

host = np.arange(N, dtype=np.float32)
x, y = (ok(cu.cuMemAlloc(host.nbytes)) for _ in range(2))
ok(cu.cuMemcpyHtoD(x, host, host.nbytes))
ok(cu.cuMemsetD32(y, 0, N))
parameters = ((N, 0.5, int(x), int(y)), (ctypes.c_uint32, ctypes.c_float, ctypes.c_void_p, ctypes.c_void_p))
for _ in range(10):
    ok(cu.cuLaunchKernel(saxpy, 4, 1, 1, 256, 1, 1, 0, stream, parameters, 0))
ok(cu.cuStreamSynchronize(stream))
ok(cu.cuMemcpyDtoH(host, y, host.nbytes))
print(json.dumps({"x": int(x), "y": int(y), "values": host.tolist()}))

ok(cu.cuMemFree(x))
ok(cu.cuMemFree(y))
ok(cu.cuStreamDestroy(stream))
ok(cu.cuModuleUnload(module))
ok(cu.cuDevicePrimaryCtxRelease(device))
