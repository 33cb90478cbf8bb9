"""Blurs the image in a .npy file in two stages, the first through shared memory, and prints it as JSON."""

import json
import sys

import halide as hl
import numpy as np

pixels = np.load(sys.argv[1])
image = hl.Buffer(pixels)
image.set_host_dirty()
x, y, block_x, block_y, thread_x, thread_y = (hl.Var() for _ in range(6))

rows, blur = hl.Func("rows"), hl.Func("blur")
rows[x, y] = (image[x, y] + image[x + 1, y] + image[x + 2, y]) / 3
blur[x, y] = (rows[x, y] + rows[x, y + 1] + rows[x, y + 2]) / 3
blur.gpu_tile(x, y, block_x, block_y, thread_x, thread_y, 8, 8)
rows.compute_at(blur, block_x).gpu_threads(x, y)

height, width = pixels.shape
result = blur.realize([width - 2, height - 2], hl.get_host_target().with_feature(hl.TargetFeature.CUDA))
result.copy_to_host()
print(json.dumps(np.asarray(result).tolist()))
