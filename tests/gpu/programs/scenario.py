"""The command line of the Python programs: `PROGRAM use-after-free` calls its `case_use_after_free`.

A program with a loop, `count`, has the scenarios `clean` and `readback` unless it defines them.
A scenario with a parameter has a faulty twin, which `PROGRAM SCENARIO faulty` runs.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

STEPS = 20
OVER_BUDGET_BYTES = 1536 << 20
# Large enough that a caching allocator gives it a block of its own.
LARGE_BYTES = 32 << 20
# Added to a pointer, this many floats lead far from any allocation.
WILD_OFFSET = 1 << 40


def missing(what: str) -> NoReturn:
    """Tells the suite that this machine cannot run the scenario."""
    # One write, so that the lines of several ranks do not mix.
    os.write(2, f"missing: {what}\n".encode())
    raise SystemExit(1)


def expect_device_fault(wait: Callable[[], object], word: str = "illegal") -> NoReturn:
    try:
        wait()
    except RuntimeError as error:
        if word not in str(error).lower():
            raise
        print("the device faulted", flush=True)
        # Frameworks abort when their clean-up meets a dead context.
        os._exit(0)
    raise SystemExit("the planted device fault did not happen")


def take_turns(step: Callable[[], object], wait: Callable[[], object]) -> None:
    """For each line of input, times some steps. Prints the seconds of one, and the share of the wait at their end."""
    warm_up, steps = 10, 100
    for _line in sys.stdin:
        for _ in range(warm_up):
            step()
        wait()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        submitted = time.perf_counter()
        wait()
        end = time.perf_counter()
        print((end - start) / steps, (end - submitted) / (end - start), flush=True)


def profile(work: Callable[[], object], chrome_trace: str | None) -> None:
    """torch.profiler sees all of the process's device work, whichever framework made it."""
    import torch

    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profiler:
        work()
        torch.cuda.synchronize()
    if chrome_trace:
        profiler.export_chrome_trace(chrome_trace)


def main(program: Mapping[str, Any]) -> None:
    count = program.get("count")
    cases = {"clean": count, "readback": lambda: count(read_each_step=True)} if count else {}
    cases |= {name[5:].replace("_", "-"): case for name, case in program.items() if name.startswith("case_")}
    parser = argparse.ArgumentParser()
    parser.add_argument("scenario", choices=cases)
    parser.add_argument("faulty", nargs="?", choices=["faulty"])
    parser.add_argument("--profile", metavar="FILE", help="run under torch.profiler, and write its trace")
    options = parser.parse_args()
    # NCCL and UCX warn on standard output, with times and process ids, and that would count as a changed result.
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if options.faulty:
        cases[options.scenario](faulty=True)
    elif options.profile:
        profile(cases[options.scenario], options.profile)
    else:
        cases[options.scenario]()
