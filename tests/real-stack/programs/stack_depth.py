"""Prints the stack depth of driver calls from the main thread and another. The argument is stack_depth.c's library."""

import ctypes
import sys
import threading

library = ctypes.CDLL(sys.argv[1])


def measure() -> None:
    print(max(library.depth_of_call() for _ in range(1000)))


measure()
threading.Thread(target=measure).start()
