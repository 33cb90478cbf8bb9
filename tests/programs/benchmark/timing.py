"""As timing.c, from under 30 Python frames, on the thread that argv[1] names: `main` or `other`."""

import ctypes
import sys
import threading
import time

KIND, COUNT = sys.argv[1], int(sys.argv[2])
synchronize = ctypes.CDLL("libcuda.so.1").cuStreamSynchronize


def level_0() -> None:
    wall, busy = time.monotonic_ns(), time.thread_time_ns()
    for _ in range(COUNT):
        synchronize(None)
    print((time.monotonic_ns() - wall) / COUNT, (time.thread_time_ns() - busy) / COUNT)


# Each level is a function of its own, with a dozen lines before its call.
names = {"level_0": level_0}
for level in range(1, 29):
    lines = [f"def level_{level}(size=0):", *["    if size: size += len(str(size))"] * 12, f"    level_{level - 1}()"]
    exec(compile("\n".join(lines), __file__, "exec"), names)
if KIND == "main":
    names["level_28"]()
else:
    threading.Thread(target=names["level_28"]).start()
