"""Records CUDA programs with and without planted faults on a GPU, and checks what cuvet finds."""

import argparse
import fnmatch
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import build
import machine
from cases import CASES, PARTS, PROGRAMS, Case
from checks import MismatchError, MissingError, require
from cuvet_cli import Command, CommandError, Cuvet, OutOfTimeError, stop_all
from results import Results, Row, Status, table
from runner import Runner

TARGET = Path(__file__).resolve().parents[2] / "target"


def attempt(case: Case, work: Callable[[Case], str]) -> Row:
    start = time.monotonic()
    status: Status
    try:
        status, detail = "pass", work(case)
    except MissingError as error:
        status, detail = "MISSING", str(error)
    except OutOfTimeError as error:
        status, detail = "NOT RUN", str(error)
    except (MismatchError, CommandError) as error:
        status, detail = "FAIL", str(error)
    except Exception as error:
        # Output of an unexpected shape fails its own case and leaves the others their turn.
        status, detail = "FAIL", f"{error!r}\n{traceback.format_exc()}"
    return Row(case, status, time.monotonic() - start, detail)


def build_all(
    cases: Sequence[Case], scratch: Path, architecture: str, c_flags: Sequence[str]
) -> dict[str, Future[Command]]:
    """A failed build is raised by its future, in each case that needs the program."""
    with ThreadPoolExecutor() as pool:
        names = {case.program for case in cases}
        return {
            name: pool.submit(build.command_for, PROGRAMS[name], scratch / name, architecture, c_flags)
            for name in names
        }


def compile_cases(cases: Sequence[Case], scratch: Path) -> list[Row]:
    commands = build_all(cases, scratch, build.SM_90, ["-c"])

    def check(case: Case) -> str:
        commands[case.program].result()
        program = PROGRAMS[case.program]
        require(case.scenario in build.scenarios(program), f"{program.source} has no scenario {case.scenario}")
        require(sum(other.name == case.name for other in CASES) == 1, "another case has this name")
        done = {".py": "parses", ".c": "compiles", ".cu": "compiles for sm_90"}[Path(program.source).suffix]
        return f"{done}; not run"

    return [attempt(case, check) for case in cases]


def run_cases(cases: Sequence[Case], scratch: Path, options: argparse.Namespace) -> bool:
    # Whoever sets $OUT may collect only a few files from it.
    collected = None if options.out or not os.environ.get("OUT") else Path(os.environ["OUT"])
    folders = (options.out or (scratch / "cases" if collected else TARGET / "gpu-suite")).resolve()
    caches = {name: str(scratch / name) for name in ("CUPY_CACHE_DIR", "TRITON_CACHE_DIR")}
    runner = Runner(Cuvet(options.cuvet), options.driver, caches)
    where = f"the driver {options.driver}, with no unrecorded run" if options.driver else machine.open_device()
    results = Results(cases, f"{options.cuvet} on {where}", collected or folders)
    c_flags = build.driver_flags(runner.cuvet, options.driver)
    for ending in (signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: stop_all())
    signal.alarm(options.seconds)
    commands = build_all(cases, scratch, build.THIS_GPU, c_flags)

    def run_one(case: Case) -> None:
        folder = folders / case.name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)

        def work(case: Case) -> str:
            build.require_modules(PROGRAMS[case.program])
            return runner.run_case(case, commands[case.program].result(), folder)

        row = attempt(case, work)
        results.add(row, folder)
        print("." if row.status == "pass" else row.status[0], end="", file=sys.stderr, flush=True)

    for part in PARTS:
        with ThreadPoolExecutor(options.jobs) as pool:
            list(pool.map(run_one, [case for case in cases if case.part == part and not case.runs_alone]))
        for case in cases:
            if case.part == part and case.runs_alone:
                run_one(case)
    results.close()
    print(file=sys.stderr)
    print(f"{results.text()}\nTraces and logs: {collected or folders}")
    return results.all_passed()


def parse_options() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser(prog="tests/gpu/run", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="run only the matching cases, such as 'torch/*'")
    add("--part", action="append", choices=PARTS, help="run only this part; may be repeated")
    add("--seconds", type=int, default=540, help="stop after this long, with the results so far; default: 540")
    add("--cuvet", metavar="PATH", help="default: the one in target/release, target/debug or on PATH")
    add("--out", type=Path, metavar="DIR", help="for traces and logs; default: $OUT, else target/gpu-suite")
    add("--jobs", type=int, default=min(8, len(os.sched_getaffinity(0))), help="cases at a time")
    add("--driver", metavar="PATH|sim", help="passed to `cuvet record`; only the driver API's cases can run on sim")
    add("--compile-only", action="store_true", help="compile or parse the programs and run nothing; needs no GPU")
    options = parser.parse_args()

    if min(options.jobs, options.seconds) < 1:
        parser.error("--jobs and --seconds must be at least 1")
    names = [case.name for case in CASES]
    for pattern in options.patterns:
        if not fnmatch.filter(names, pattern):
            parser.error(f"no case matches {pattern!r}; the cases are {', '.join(names)}")
    if not options.compile_only:
        places = [options.cuvet] if options.cuvet else [f"{TARGET}/release/cuvet", f"{TARGET}/debug/cuvet", "cuvet"]
        found = next(filter(None, map(shutil.which, places)), None)
        if found is None:
            parser.error(f"no executable at {', '.join(places)}: build cuvet, or name it with --cuvet")
        options.cuvet = Path(found).resolve()
    if options.driver not in (None, "sim"):
        options.driver = str(Path(options.driver).absolute())
    chosen = [case for case in CASES if any(fnmatch.fnmatch(case.name, p) for p in options.patterns or ["*"])]
    chosen = [case for case in chosen if case.part in (options.part or PARTS)]
    if not chosen:
        parser.error(f"no case of {' or '.join(options.part)} matches the patterns")
    return options, chosen


def main() -> int:
    options, cases = parse_options()
    with tempfile.TemporaryDirectory(prefix="cuvet-gpu-suite-") as scratch:
        if not options.compile_only:
            return 0 if run_cases(cases, Path(scratch), options) else 1
        rows = compile_cases(cases, Path(scratch))
    print(table(rows))
    return 0 if all(row.status == "pass" for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
