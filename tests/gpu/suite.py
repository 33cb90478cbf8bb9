"""Records CUDA programs with and without planted faults on a GPU, and checks what cuvet finds."""

import argparse
import fnmatch
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import build
import machine
import pytorch_programs
import schedule
from cases import CASES, PARTS, PROGRAMS, Case
from checks import MismatchError, MissingError, require
from cuvet_cli import Command, CommandError, Cuvet, OutOfTimeError, stop_all
from results import STATE, Results, Row, Status, load, table
from runner import Runner

TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or Path(__file__).resolve().parents[2] / "target").resolve()
CACHES = ["CUPY_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"]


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
    return Row(case.name, status, time.monotonic() - start, detail)


def build_all(
    pool: ThreadPoolExecutor, cases: Sequence[Case], scratch: Path, architecture: int, c_flags: Sequence[str]
) -> dict[str, Future[Command]]:
    """Starts the builds in the order of their parts. One that fails is raised in each case that needs it."""
    names = dict.fromkeys(case.program for case in sorted(cases, key=lambda case: PARTS.index(case.part)))
    return {
        name: pool.submit(build.command_for, PROGRAMS[name], scratch / name, architecture, c_flags) for name in names
    }


def compile_cases(cases: Sequence[Case], scratch: Path) -> list[Row]:
    with ThreadPoolExecutor() as pool:
        commands = build_all(pool, cases, scratch, build.SM_90, ["-c"])

    def check(case: Case) -> str:
        commands[case.program].result()
        program = PROGRAMS[case.program]
        require(case.scenario in build.scenarios(program), f"{program.source} has no scenario {case.scenario}")
        require(sum(other.name == case.name for other in CASES) == 1, "another case has this name")
        done = {".py": "parses", ".c": "compiles", ".cu": "compiles for sm_90"}[Path(program.source).suffix]
        return f"{done}; not run"

    return [attempt(case, check) for case in cases]


def stop_on_signals() -> None:
    """Python runs handlers on the main thread, which sleeps on if another thread takes the signal."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for ending in (signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: None)

    def wait_and_stop() -> None:
        os.read(reader, 1)
        stop_all()

    threading.Thread(target=wait_and_stop, daemon=True).start()


def run_cases(chosen: Sequence[Case], earlier: Mapping[str, Row], scratch: Path, options: argparse.Namespace) -> bool:
    stop_on_signals()
    signal.alarm(options.seconds)
    cases = schedule.to_run(chosen, earlier, options.resume, options.rerun_failed)
    shown = [case for case in CASES if case in chosen or case in cases]
    # A failure that is to be run again stays one until then.
    kept = (
        earlier if options.resume or options.rerun_failed else {n: earlier[n] for n in earlier.keys() - _names(cases)}
    )
    rows = {name: Row(name, "NOT RUN", 0, "the suite was stopped first") for name in _names(shown)} | dict(kept)

    # Many cases run at once, and each would start a thread for each core.
    env = {name: str(scratch / name) for name in CACHES} | {"OMP_NUM_THREADS": "1"}
    runner = Runner(Cuvet(options.cuvet), options.driver, env)
    where = f"the driver {options.driver}, with no unrecorded run" if options.driver else machine.open_device()
    heading = f"{options.cuvet} on {where}\n{machine.software()}\nThis run takes {len(cases)} of {len(shown)} cases."
    print(heading, flush=True)
    results = Results(shown, rows, heading, options.driver, options.folders)

    def run_one(case: Case, failed: Sequence[str]) -> bool:
        folder = options.folders[0] / case.name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)

        def work(case: Case) -> str:
            build.require_installed(PROGRAMS[case.program])
            return runner.run_case(case, commands[case.program].result(), folder)

        is_futile = failed and not options.keep_going
        row = Row(case.name, "NOT RUN", 0, f"{' and '.join(failed)} failed") if is_futile else attempt(case, work)
        if row.status != "NOT RUN" or results.rows[case.name].status == "NOT RUN":
            results.add(case, row, folder)
        print("." if row.status == "pass" else row.status[0], end="", file=sys.stderr, flush=True)
        return row.status == "FAIL"

    def after_smoke() -> None:
        print(file=sys.stderr)
        print(results.answers([case for case in CASES if case.part == "smoke"]), flush=True)

    with ThreadPoolExecutor(options.jobs) as builders:
        architecture = (None if options.driver else machine.architecture()) or build.SM_90
        commands = build_all(builders, cases, scratch, architecture, build.driver_flags(runner.cuvet, options.driver))
        schedule.run_in_order(cases, options.jobs, run_one, after_smoke)
    results.close()
    if options.update_doubles_calls:
        passed = (results.rows[case.name] for case in cases if results.rows[case.name].status == "pass")
        pytorch_programs.save_on_doubles({row.name.partition("/")[2]: row.calls for row in passed if row.calls})
    print(file=sys.stderr)
    print(f"\n{results.text()}\nTraces and logs: {options.folders[-1]}")
    return results.all_passed()


def _names(cases: Sequence[Case]) -> set[str]:
    return {case.name for case in cases}


def earlier_rows(parser: argparse.ArgumentParser, options: argparse.Namespace) -> dict[str, Row]:
    state, rows = options.earlier or options.folders[0] / STATE, {}
    try:
        rows = load(state, options.driver)
        problem = "it has no results for this --driver"
    except (OSError, ValueError, KeyError, TypeError) as error:
        problem = str(error)
    if not rows and (options.resume or options.rerun_failed or options.earlier):
        parser.error(f"cannot go on from {state}: {problem}; name the {STATE} of an earlier run with --earlier")
    return rows


def parse_options() -> tuple[argparse.Namespace, list[Case], dict[str, Row]]:
    parser = argparse.ArgumentParser(prog="tests/gpu/run", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="run only the matching cases, such as 'torch/*'")
    add("--skip", action="append", default=[], metavar="PATTERN", help="leave out the matching cases; may be repeated")
    add("--part", action="append", choices=PARTS, help="run only this part; may be repeated")
    add("--seconds", type=int, default=540, help="stop after this long, with the results so far; default: 540")
    add("--resume", action="store_true", help="run only the cases that earlier runs did not finish")
    add("--rerun-failed", action="store_true", help="run only the cases that failed in earlier runs")
    add("--earlier", type=Path, metavar="FILE", help=f"the {STATE} of those runs; default: the one in --out")
    add("--keep-going", action="store_true", help="run a program's cases even if recording it does not work")
    add("--cuvet", metavar="PATH", help="default: the one in target/release, target/debug or on PATH")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="for traces and logs; default: target/gpu-suite, with an archive in $OUT",
    )
    add("--jobs", type=int, default=min(16, len(os.sched_getaffinity(0))), help="cases at a time")
    add("--driver", metavar="PATH|sim", help="passed to `cuvet record`; only the driver API's cases can run on sim")
    add("--compile-only", action="store_true", help="compile or parse the programs and run nothing; needs no GPU")
    add("--update-doubles-calls", action="store_true", help="under tests/doubles/with: store the programs' calls")
    options = parser.parse_intermixed_args()

    if min(options.jobs, options.seconds) < 1:
        parser.error("--jobs and --seconds must be at least 1")
    names = [case.name for case in CASES]
    for pattern in options.patterns + options.skip:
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
    chosen = [case for case in chosen if not any(fnmatch.fnmatch(case.name, p) for p in options.skip)]
    chosen = [case for case in chosen if case.part in (options.part or PARTS)]
    if not chosen:
        parser.error(f"no case of {' or '.join(options.part)} matches the patterns")
    if options.compile_only:
        return options, chosen, {}
    # Whoever sets $OUT may collect only a few files from it.
    collected = [] if options.out or not os.environ.get("OUT") else [Path(os.environ["OUT"])]
    options.folders = [folder.resolve() for folder in [options.out or TARGET / "gpu-suite", *collected]]
    for folder in options.folders:
        folder.mkdir(parents=True, exist_ok=True)
    return options, chosen, earlier_rows(parser, options)


def main() -> int:
    options, cases, earlier = parse_options()
    with tempfile.TemporaryDirectory(prefix="cuvet-gpu-suite-", ignore_cleanup_errors=True) as scratch:
        if not options.compile_only:
            return 0 if run_cases(cases, earlier, Path(scratch), options) else 1
        rows = compile_cases(cases, Path(scratch))
    print(table(rows))
    return 0 if all(row.status == "pass" for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
