"""Compiles a kernel through cuda-bindings, which opens NVRTC with dlopen. With an argument, the kernel has an error."""

import sys

from cuda.bindings import nvrtc


def compile_kernel(source: bytes, headers: dict[bytes, bytes]) -> None:
    _, program = nvrtc.nvrtcCreateProgram(source, b"scale.cu", len(headers), [*headers.values()], [*headers])
    (status,) = nvrtc.nvrtcCompileProgram(program, 0, [])
    _, size = nvrtc.nvrtcGetProgramLogSize(program)
    log = b" " * size
    nvrtc.nvrtcGetProgramLog(program, log)
    print(status, log, nvrtc.nvrtcGetPTXSize(program), nvrtc.nvrtcDestroyProgram(program))


SOURCE = b'#include "factor.h"\n__global__ void scale(float *x) { *x *= %s; }' % (
    b"typo" if sys.argv[1:] else b"FACTOR"
)
# As Jitify does, to learn which header it needs.
compile_kernel(SOURCE, {})
compile_kernel(SOURCE, {b"factor.h": b"#define FACTOR 2"})
