"""Records CUDA programs with and without planted faults on a GPU, and checks what cuvet finds."""

import argparse
import fnmatch
import os
import shutil
import sys
import tarfile
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import build
from cases import CASES, PROGRAMS, QUESTIONS, Case
from checks import MismatchError, MissingError, require
from cuvet_cli import Command, CommandError, Cuvet
from inside_kernels import SANITIZER
from runner import Runner

TARGET = Path(__file__).resolve().parents[2] / "target"
# Leaves half a minute of the eight for the table and the archive.
SUITE_LIMIT_SECONDS = 450


@dataclass(frozen=True)
class Row:
    case: Case
    status: Literal["pass", "FAIL", "MISSING"]
    seconds: float
    detail: str

    def __str__(self) -> str:
        summary = self.detail.partition("\n")[0][:160]
        return f"{self.status:<8}{self.case.name:<42}{self.seconds:>4.0f} s  {summary}"


def attempt(case: Case, work: Callable[[Case], str]) -> Row:
    start = time.monotonic()
    status: Literal["pass", "FAIL", "MISSING"]
    try:
        status, detail = "pass", work(case)
    except MissingError as error:
        status, detail = "MISSING", str(error)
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


def run_cases(cases: Sequence[Case], scratch: Path, options: argparse.Namespace) -> list[Row]:
    caches = {name: str(scratch / name) for name in ("CUPY_CACHE_DIR", "TRITON_CACHE_DIR")}
    runner = Runner(Cuvet(options.cuvet), options.driver, time.monotonic() + SUITE_LIMIT_SECONDS, caches)
    commands = build_all(cases, scratch, build.THIS_GPU, build.driver_flags(runner.cuvet, options.driver))

    def run_one(case: Case) -> Row:
        folder = options.out / case.name
        folder.mkdir(parents=True, exist_ok=True)
        for stale in ("log.txt", "trace.cuvet", "torch-profiler.json"):
            (folder / stale).unlink(missing_ok=True)

        def work(case: Case) -> str:
            build.require_modules(PROGRAMS[case.program])
            return runner.run_case(case, commands[case.program].result(), folder)

        row = attempt(case, work)
        with (folder / "log.txt").open("a") as log:
            print(f"{row.status}: {row.detail}", file=log)
        print("." if row.status == "pass" else row.status[0], end="", file=sys.stderr, flush=True)
        return row

    with ThreadPoolExecutor(options.jobs) as pool:
        rows = list(pool.map(run_one, [case for case in cases if not case.runs_alone]))
    rows += [run_one(case) for case in cases if case.runs_alone]
    print(file=sys.stderr)
    return sorted(rows, key=lambda row: cases.index(row.case))


def table(rows: Sequence[Row]) -> str:
    passed, failed, missing = (sum(row.status == status for row in rows) for status in ("pass", "FAIL", "MISSING"))
    return "\n".join([*map(str, rows), "", f"{passed} passed, {failed} failed, {missing} missing"])


def answers(rows: Sequence[Row]) -> str:
    """A question's answer is yes only if every one of its cases ran and passed."""
    passed = {row.case.name for row in rows if row.status == "pass"}
    lines = []
    for number, question in QUESTIONS.items():
        open_cases = [case.name for case in CASES if case.question == number and case.name not in passed]
        lines.append(f"{number}. {question} " + (f"Not shown: see {', '.join(open_cases)}" if open_cases else "Yes."))
    return "\n".join(lines)


def comparison(rows: Sequence[Row]) -> str:
    """How compute-sanitizer did on the planted faults that memcheck found."""
    said = Counter(row.detail.partition("; ")[2] for row in rows if row.status == "pass" and not row.case.is_timed)
    return "".join(
        f"\nOn {count} faults that memcheck found: {text}" for text, count in said.items() if SANITIZER in text
    )


def save(rows: Sequence[Row], text: str, out: Path) -> None:
    (out / "results.txt").write_text(text + "\n")
    with tarfile.open(out / "gpu-suite.tar.gz", "w:gz") as archive:
        for name in ["results.txt", *(row.case.name for row in rows)]:
            archive.add(out / name, f"gpu-suite/{name}")


def parse_options() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser(prog="tests/gpu/run", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="run only the matching cases, such as 'torch/*'")
    add("--cuvet", metavar="PATH", help="default: the one in target/release, target/debug or on PATH")
    add("--out", type=Path, metavar="DIR", help="for traces and logs; default: $OUT, else target/gpu-suite")
    add("--jobs", type=int, default=min(8, len(os.sched_getaffinity(0))), help="cases at a time")
    add("--driver", metavar="PATH|sim", help="passed to `cuvet record`; only the driver API's cases can run on sim")
    add("--compile-only", action="store_true", help="compile or parse the programs and run nothing; needs no GPU")
    options = parser.parse_args()

    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    names = [case.name for case in CASES]
    for pattern in options.patterns:
        if not fnmatch.filter(names, pattern):
            parser.error(f"no case matches {pattern!r}; the cases are {', '.join(names)}")
    options.out = (options.out or Path(os.environ.get("OUT") or TARGET / "gpu-suite")).resolve()
    if not options.compile_only:
        places = [options.cuvet] if options.cuvet else [f"{TARGET}/release/cuvet", f"{TARGET}/debug/cuvet", "cuvet"]
        found = next(filter(None, map(shutil.which, places)), None)
        if found is None:
            parser.error(f"no executable at {', '.join(places)}: build cuvet, or name it with --cuvet")
        options.cuvet = Path(found).resolve()
    if options.driver not in (None, "sim"):
        options.driver = str(Path(options.driver).absolute())
    chosen = [case for case in CASES if any(fnmatch.fnmatch(case.name, p) for p in options.patterns or ["*"])]
    return options, chosen


def main() -> int:
    options, cases = parse_options()
    with tempfile.TemporaryDirectory(prefix="cuvet-gpu-suite-") as scratch:
        if options.compile_only:
            rows = compile_cases(cases, Path(scratch))
            print(table(rows))
        else:
            rows = run_cases(cases, Path(scratch), options)
            driver = f"the driver {options.driver}, with no unrecorded run" if options.driver else "the system's driver"
            text = f"{options.cuvet} on {driver}\n\n{table(rows)}{comparison(rows)}\n\n{answers(rows)}"
            print(f"{text}\n\nTraces and logs: {options.out}", flush=True)
            save(rows, text, options.out)
    return 0 if all(row.status == "pass" for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
