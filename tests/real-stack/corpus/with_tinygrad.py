"""Usage: FOLDER SM... Renders tinygrad kernels as PTX, with no GPU. Needs DEV=NULL."""

import sys
from pathlib import Path

from tinygrad import Tensor, dtypes
from tinygrad.codegen import to_program
from tinygrad.helpers import Target
from tinygrad.renderer.ptx import PTXRenderer
from tinygrad.uop.ops import Ops

RESULTS = {
    "sum": Tensor.empty(4096).sum(),
    "matmul": Tensor.empty(64, 64).cast(dtypes.half) @ Tensor.empty(64, 64).cast(dtypes.half),
    "conv": Tensor.empty(1, 2, 10, 10).conv2d(Tensor.empty(4, 2, 3, 3), padding=1).relu(),
}

folder, *architectures = sys.argv[1:]
for name, result in RESULTS.items():
    kernel = result.schedule_linear().src[-1].src[0]
    for sm in architectures:
        program = to_program(kernel, PTXRenderer(Target("CUDA", "PTX", f"sm_{sm}")))
        (ptx,) = [part.arg for part in program.src if part.op is Ops.BINARY]
        Path(folder, f"tinygrad-{name}.sm_{sm}.ptx").write_bytes(ptx)
