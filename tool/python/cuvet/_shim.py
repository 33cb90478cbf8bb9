"""The shim, which `cuvet record` has loaded into this process or not."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

_process = ctypes.CDLL(None)
IS_RECORDED = hasattr(_process, "cuvetRangeStart")

if IS_RECORDED:
    _process.cuvetRangeStart.argtypes = [ctypes.c_char_p]
    _process.cuvetRangeStart.restype = ctypes.c_uint64
    _process.cuvetRangeEnd.argtypes = [ctypes.c_uint64]
    _process.cuvetRangeEnd.restype = None


@contextmanager
def range(name: str) -> Iterator[None]:
    """Names what the calling thread does inside a `with` block or a decorated function, as an NVTX range does.

    It does nothing in a program that is not being recorded.
    """
    text = str(name).encode(errors="replace")
    if not IS_RECORDED:
        yield
        return
    number = _process.cuvetRangeStart(text)
    try:
        yield
    finally:
        _process.cuvetRangeEnd(number)
