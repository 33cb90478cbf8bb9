"""Usage: FOLDER SM... Compiles a Halide blur that goes through shared memory, and takes the PTX from its object."""

import re
import sys
import tempfile
from pathlib import Path

import halide as hl

image = hl.ImageParam(hl.Float(32), 2)
x, y, block_x, block_y, thread_x, thread_y = (hl.Var() for _ in range(6))
rows, blur = hl.Func("rows"), hl.Func("blur")
rows[x, y] = image[x, y] + image[x + 1, y] + image[x + 2, y]
blur[x, y] = (rows[x, y] + rows[x, y + 1] + rows[x, y + 2]) / 9
blur.gpu_tile(x, y, block_x, block_y, thread_x, thread_y, 8, 8)
rows.compute_at(blur, block_x).gpu_threads(x, y)

folder, *architectures = sys.argv[1:]
with tempfile.NamedTemporaryFile(suffix=".o") as compiled:
    # Halide has no target for sm_90, where the driver compiles this same PTX.
    blur.compile_to_object(compiled.name, [image], "blur", hl.Target("host-no_runtime-cuda-cuda_capability_80"))
    (ptx,) = re.findall(rb"\.version \d[^\0]*", Path(compiled.name).read_bytes())
for sm in architectures:
    Path(folder, f"halide-blur.sm_{sm}.ptx").write_bytes(ptx)
