"""Frees null from many kinds of frame, and prints each call's stack as Python itself sees it."""

import asyncio
import ctypes
import json
import sys
import threading
import traceback
from collections.abc import Callable, Iterator

# The first gives the GIL up around a call, and the second keeps it.
released, held = ctypes.CDLL("libcuda.so.1"), ctypes.PyDLL("libcuda.so.1")
stacks: list[object] = []


def null() -> ctypes.c_uint64:
    """Notes the caller's stack."""
    stacks.append([(it.filename, it.lineno, it.name) for it in traceback.extract_stack(sys._getframe(1))])
    return ctypes.c_uint64(0)


def plain() -> None:
    released.cuMemFree_v2(null())
    held.cuMemFree_v2(null())


def größe_δ() -> Iterator[int]:
    yield released.cuMemFree_v2(null())
    yield from [released.cuMemFree_v2(null()) for _ in range(2)]


async def coroutine() -> None:
    await asyncio.sleep(0)
    plain()


class Buffer:
    def __init__(self) -> None:
        plain()

    def __del__(self) -> None:
        plain()


def recurse(depth: int, work: Callable[[], None]) -> None:
    return recurse(depth - 1, work) if depth else work()


def everything() -> None:
    list(größe_δ())
    asyncio.run(coroutine())
    recurse(150, plain)
    ctypes.CFUNCTYPE(None)(plain)()
    # Often enough for the interpreter to specialize the calls.
    for _ in range(40):
        Buffer()
    # Each of these code objects takes the address of the one before.
    for number in range(5):
        exec(compile("x = 1" + "\n" * (1 + 400 * number) + "plain()", f"made_{number}.py", "exec"), dict(globals()))
    # And these differ from the one before only in their line, their file or their name.
    for line, file, name in [(3, "a", "f"), (4, "a", "f"), (4, "b", "f"), (4, "b", "g")] * 3:
        exec(compile("x = 1" + "\n" * line + "plain()", f"{file}.py", "exec").replace(co_name=name), dict(globals()))


def forever() -> None:
    while True:
        released.cuStreamQuery(None)


everything()
worker = threading.Thread(target=everything)
worker.start()
worker.join()
print(json.dumps(stacks))
# These are still calling while the interpreter shuts down.
for _ in range(2):
    threading.Thread(target=forever, daemon=True).start()
