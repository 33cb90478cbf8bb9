"""Usage: FOLDER SM... Compiles Triton kernels to cubins, with no GPU."""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def softmax(rows: tl.tensor, out: tl.tensor, width: tl.tensor) -> None:
    columns = tl.arange(0, 1024)
    offsets = tl.program_id(0) * width + columns
    values = tl.load(rows + offsets, mask=columns < width, other=-float("inf"))
    powers = tl.exp(values - tl.max(values, axis=0))
    tl.store(out + offsets, powers / tl.sum(powers, axis=0), mask=columns < width)


@triton.jit
def scatter(values: tl.tensor, indices: tl.tensor, out: tl.tensor, count: tl.tensor) -> None:
    offsets = tl.program_id(0) * 256 + tl.arange(0, 256)
    inside = offsets < count
    tl.atomic_add(out + tl.load(indices + offsets, mask=inside), tl.load(values + offsets, mask=inside), mask=inside)


@triton.jit
def matmul(a: tl.tensor, b: tl.tensor, c: tl.tensor, size: tl.tensor) -> None:
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, size, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(a + rows * size + inner[None, :], mask=inner[None, :] < size, other=0.0)
        right = tl.load(b + inner[:, None] * size + columns, mask=inner[:, None] < size, other=0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * size + columns, total)


KERNELS = [(softmax, "*fp32 *fp32 i32"), (scatter, "*fp32 *i32 *fp32 i32"), (matmul, "*fp16 *fp16 *fp32 i32")]

folder, *architectures = sys.argv[1:]
for kernel, types in KERNELS:
    signature = dict(zip(kernel.arg_names, types.split(), strict=True))
    # Triton vectorizes and copies asynchronously only where it knows that arguments are aligned.
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(signature))}
    for sm in architectures:
        compiled = triton.compile(ASTSource(kernel, signature, attrs=aligned), GPUTarget("cuda", int(sm), 32))
        Path(folder, f"triton-{kernel.__name__}.sm_{sm}.cubin").write_bytes(compiled.asm["cubin"])
