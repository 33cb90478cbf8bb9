"""Ranges and marks from NVIDIA's Python package, and from the old shared library whose path is the argument."""

import ctypes
import sys
import threading

import nvtx

with nvtx.annotate("outer", color="red"), nvtx.annotate("inner", domain="model", category="layers", payload=7):
    nvtx.mark("here")
ender = threading.Thread(target=nvtx.end_range, args=[nvtx.start_range("request")])
ender.start()
ender.join()

library = ctypes.CDLL(sys.argv[1])
library.nvtxRangePushA(b"shared")
library.nvtxRangePop()
print("done")
