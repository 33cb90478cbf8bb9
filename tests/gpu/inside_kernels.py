"""The procedures of the cases that look inside kernels or time them. Each returns what it saw, or raises."""

import json
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from checks import MissingError, require
from cuvet_cli import Command, Cuvet, Finished, Json, Process, json_lines, output

MEMCHECK = ["--instrument", "memcheck"]
MOST_OVER_NATIVE, LEAST_UNDER_SANITIZER = 1.3, 10
SANITIZER = "compute-sanitizer"


@dataclass(frozen=True)
class Trial:
    """One scenario of one program, which is faulty if it is given one more argument."""

    cuvet: Cuvet
    driver: str | None
    command: Command
    folder: Path
    run: Callable[[Command], Finished]
    start: Callable[[Command], AbstractContextManager[Process]]

    def plain(self) -> str:
        """Only `record` can choose a driver, so with one this is a recording with no option."""
        return self.recorded([])[0] if self.driver else output(self.run(self.command))

    def recorded(self, flags: Sequence[str], *arguments: str) -> tuple[str, Json]:
        """What the program printed, and the report."""
        trace = self.folder / "trace.cuvet"
        printed = output(self.run(self.cuvet.record(trace, [*self.command, *arguments], self.driver, flags)))
        report = json.loads(output(self.run(self.cuvet.analyze(trace)), statuses=(0, 1)))
        require(report["complete"] and report["summary"]["kernels"], "the trace is incomplete, or has no kernel")
        return printed, report

    def correct(self, flags: Sequence[str]) -> Json:
        """The report of a run that `flags` must neither change nor find fault with."""
        plain, (printed, report) = self.plain(), self.recorded(flags)
        require(printed == plain, f"{' '.join(flags)} changed the output from {plain!r} to {printed!r}")
        require(not errors(report), f"a false alarm: {[it['message'] for it in errors(report)]}")
        return report

    def faulty(self, flags: Sequence[str]) -> Json:
        """The one finding of the faulty run."""
        found = errors(self.recorded(flags, "faulty")[1])
        require(len(found) == 1, f"expected one finding, not {[it['message'] for it in found]}")
        require(found[0]["rule"] in ("illegal-address", "misaligned"), f"found {found[0]['rule']}")
        return found[0]

    def sanitized(self, *arguments: str) -> tuple[str, int]:
        """What compute-sanitizer and the program printed, and how many errors it counted."""
        if self.driver:
            raise MissingError(f"{SANITIZER} was not run: it needs the system's driver")
        if shutil.which(SANITIZER) is None:
            raise MissingError(f"{SANITIZER} was not run: it is not on PATH")
        options = ["--tool", "memcheck", "--report-api-errors", "no", "--print-limit", "5"]
        printed = self.run([SANITIZER, *options, *self.command, *arguments]).stdout
        counted = re.findall(r"ERROR SUMMARY: (\d+) error", printed)
        # It counts its own failure to start as an error.
        if not counted or re.search(r"^=+ Error: (?!process didn't terminate)", printed, re.MULTILINE):
            raise MissingError(f"{SANITIZER} did not work: see the log")
        return printed, int(counted[0])


Procedure = Callable[[Trial], str]


def errors(report: Json) -> list[Json]:
    return [finding for finding in report["findings"] if finding["level"] == "deny"]


def _all_checked(report: Json) -> None:
    coverage = report["instrumentation"]
    require(not coverage["launches_not_checked"], f"launches ran unchecked: {coverage['not_checked_because']}")


def finds(place: tuple[str, int] | None = None) -> Procedure:
    """Memcheck is silent on the correct twin and finds the fault, at a file and line if given."""

    def procedure(trial: Trial) -> str:
        _all_checked(trial.correct(MEMCHECK))
        finding = trial.faulty(MEMCHECK)
        locations = [it["location"] for it in [finding, *finding["related"]] if it["location"]]
        named = [(Path(it["file"] or "").name, it["line"]) for it in locations]
        require(place is None or place in named, f"the finding names {named}, not {place}")
        try:
            rival = f"{SANITIZER} {'finds it too' if trial.sanitized('faulty')[1] else 'misses it'}"
        except MissingError as error:
            rival = str(error)
        return f"{finding['rule']}; {rival}"

    return procedure


def finds_or_lists(place: tuple[str, int]) -> Procedure:
    """For a write to the host's own memory, which is no fault on a device that can reach all of that."""

    def procedure(trial: Trial) -> str:
        report = trial.recorded(MEMCHECK, "faulty")[1]
        listed = [it["why"] for it in report["not_checked"] if f"at {place[0]}:{place[1]}" in it["why"]]
        if errors(report) or not listed:
            return finds(place)(trial)
        _all_checked(trial.correct(MEMCHECK))
        return f"no finding, and listed as not checked: {listed[0]}"

    return procedure


def leaves_alone(trial: Trial) -> str:
    coverage = trial.correct(MEMCHECK)["instrumentation"]
    reasons = [it["why"] for it in coverage["not_checked_because"]]
    return "; ".join([f"no finding, {coverage['launches_checked']} checked", *reasons])


def redzone_finds(trial: Trial) -> str:
    flags = ["--redzone", "256"]
    unguarded = [it["why"] for it in trial.correct(flags)["not_checked"] if it["why"].startswith("the redzones")]
    require(not unguarded, f"not checked: {unguarded}")
    finding = trial.faulty(flags)
    require(finding["details"]["kind"] == "redzone", f"found something else: {finding['message']}")
    require(finding["details"]["offset"] == finding["details"]["allocation"]["bytes"], "the offset is wrong")
    return str(finding["message"])


def redzone_finds_without_ptx(trial: Trial) -> str:
    report = trial.recorded(MEMCHECK, "faulty")[1]
    require(not report["instrumentation"]["launches_checked"] and not errors(report), "the kernel has PTX")
    return redzone_finds(trial)


def counts_the_bytes(trial: Trial) -> str:
    """Of 250 threads that each read and write their own word."""
    (kernel,) = trial.correct(["--instrument", "count"])["instrumentation"]["kernels"]
    seen = (kernel["global_bytes"], kernel["opcodes"]["st"])
    require(seen == ({"read": 1000, "written": 1000}, 250), f"counted {seen}")
    return f"{kernel['instructions']} instructions, 1000 bytes each way"


def traces_the_sectors(trial: Trial) -> str:
    """Of the same threads."""
    (kernel,) = trial.correct(["--instrument", "trace"])["instrumentation"]["kernels"]
    seen = sorted((it["writes"], it["requests"], it["sectors"]) for it in kernel["accesses"])
    require(seen == [(False, 8, 32), (True, 8, 32)], f"traced {seen}")
    return "8 requests and 32 sectors each way"


def _measured(printed: str) -> tuple[str, int, float]:
    """The checksum, launches and milliseconds that programs/kernel_speed.cu printed."""
    found = re.findall(r"checksum (\d+) launches (\d+) milliseconds ([\d.]+)", printed)
    require(found and float(found[0][2]) > 0, f"no time in {printed!r}")
    return found[0][0], int(found[0][1]), float(found[0][2])


def _against(is_met: bool, target: str) -> str:
    return f"({'meets' if is_met else 'MISSES'} {target})"


def compares_speed(trial: Trial) -> str:
    """A missed target is printed, and fails nothing."""
    checksum, _, native = _measured(trial.plain())
    printed, report = trial.recorded(MEMCHECK)
    checked_sum, _, checked = _measured(printed)
    require(checked_sum == checksum and not errors(report), "memcheck changed the result, or raised a false alarm")
    _all_checked(report)
    over = checked / native
    said = f"{native:.2f} ms; memcheck {over:.2f}x that {_against(over <= MOST_OVER_NATIVE, f'{MOST_OVER_NATIVE}x')}"
    try:
        under = _measured(trial.sanitized()[0])[2] / checked
    except MissingError as error:
        raise MissingError(f"{said}; {error}") from None
    target = _against(under >= LEAST_UNDER_SANITIZER, f"{LEAST_UNDER_SANITIZER}x")
    return f"{said}, {under:.1f}x as fast as {SANITIZER} {target}"


def times_agree(trial: Trial) -> str:
    """The device times of the measured launches fill most of the span between the program's own two events."""
    printed, report = trial.recorded(["--gpu-times"])
    _, launches, own = _measured(printed)
    lines = json_lines(output(trial.run([*trial.cuvet.dump(trial.folder / "trace.cuvet"), "--facts"])))
    executions = [line["details"] for line in lines if line.get("fact") == "execution"]
    kernels = sorted((it["call"], it["duration"]) for it in executions if "launch" in it["work"])
    require(len(kernels) == report["summary"]["kernels"], f"only {len(kernels)} kernels have a time")
    total = sum(duration for _, duration in kernels[-launches:]) / 1e6
    require(0.5 * own <= total <= 1.05 * own, f"the times add up to {total:.2f} ms, the program's to {own:.2f} ms")
    return f"{total:.2f} ms in kernels, of the program's own {own:.2f} ms"
