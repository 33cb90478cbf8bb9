"""The procedures of the cases that look inside kernels or time them. Each returns what it saw, or raises."""

import re
from collections.abc import Sequence
from pathlib import Path

from checks import has_evidence, require
from cuvet_cli import Json
from trial import Procedure, Trial

MEMCHECK = ["--instrument", "memcheck"]
ALL_CHECKS = ["--instrument", "memcheck,racecheck,initcheck"]
GUARD = ["--guard"]
MOST_OVER_PLAIN = 1.3


def errors(report: Json) -> list[Json]:
    return [finding for finding in report["findings"] if finding["level"] == "deny"]


def _report(trial: Trial) -> Json:
    report = trial.report()
    has_evidence(report)
    return report


def _correct(trial: Trial, flags: Sequence[str]) -> Json:
    """The report of a run that `flags` must neither change nor find fault with."""
    trial.record_unchanged(flags)
    report = _report(trial)
    require(not errors(report), f"a false alarm: {[it['message'] for it in errors(report)]}")
    return report


def _faulty(trial: Trial, flags: Sequence[str]) -> Json:
    """The report of the faulty run, which one more argument asks for."""
    trial.record(flags, "faulty")
    return _report(trial)


def _the_fault(report: Json) -> Json:
    found = errors(report)
    require(len(found) == 1, f"expected one finding, not {[it['message'] for it in found]}")
    require(found[0]["rule"] in ("illegal-address", "misaligned"), f"found {found[0]['rule']}")
    return found[0]


def _all_checked(report: Json) -> None:
    coverage = report["instrumentation"]
    require(not coverage["launches_not_checked"], f"launches ran unchecked: {coverage['not_checked_because']}")


def finds(place: tuple[str, int] | None = None) -> Procedure:
    """Memcheck is silent on the correct twin and finds the fault, at a file and line if given."""

    def procedure(trial: Trial) -> str:
        _all_checked(_correct(trial, MEMCHECK))
        finding = _the_fault(_faulty(trial, MEMCHECK))
        locations = [it["location"] for it in [finding, *finding["related"]] if it["location"]]
        named = [(Path(it["file"] or "").name, it["line"]) for it in locations]
        require(place is None or place in named, f"the finding names {named}, not {place}")
        return str(finding["rule"])

    return procedure


def finds_or_lists(place: tuple[str, int]) -> Procedure:
    """For a write to the host's own memory, which is no fault on a device that can reach all of that."""

    def procedure(trial: Trial) -> str:
        report = _faulty(trial, MEMCHECK)
        listed = [it["why"] for it in report["not_checked"] if f"at {place[0]}:{place[1]}" in it["why"]]
        if errors(report) or not listed:
            return finds(place)(trial)
        _all_checked(_correct(trial, MEMCHECK))
        return f"no finding, and listed as not checked: {listed[0]}"

    return procedure


def passes_all_checks(trial: Trial) -> str:
    report = _correct(trial, ALL_CHECKS)
    _all_checked(report)
    unwritten = [it["message"] for it in report["findings"] if it["rule"] == "uninitialized"]
    require(not unwritten, f"a false alarm: {unwritten}")
    unshadowed = [it["why"] for it in report["not_checked"] if "no shadow" in it["why"]]
    require(not unshadowed, f"not checked: {unshadowed}")
    return f"no finding, {report['instrumentation']['launches_checked']} checked"


def finds_with(tool: str, rule: str, lines: set[int]) -> Procedure:
    """No check finds fault with the correct twin, and the tool names these lines of the faulty one."""

    def procedure(trial: Trial) -> str:
        passes_all_checks(trial)
        found = _faulty(trial, ["--instrument", tool])["findings"]
        require([it["rule"] for it in found] == [rule], f"expected one {rule}, not {[it['message'] for it in found]}")
        locations = [it["location"] for it in [found[0], *found[0]["related"]] if it["location"]]
        named = {it["line"] for it in locations if it["file"] == "kernel.cu"}
        require(named == lines, f"the finding names the lines {named}, not {lines}")
        return str(found[0]["message"])

    return procedure


def checks_every_launch(trial: Trial) -> str:
    report = _correct(trial, MEMCHECK)
    _all_checked(report)
    return f"no finding, {report['instrumentation']['launches_checked']} checked"


def leaves_alone(trial: Trial) -> str:
    """For kernels that memcheck may decline."""
    coverage = _correct(trial, MEMCHECK)["instrumentation"]
    reasons = [it["why"] for it in coverage["not_checked_because"]]
    return "; ".join([f"no finding, {coverage['launches_checked']} checked", *reasons])


def redzone_finds(trial: Trial) -> str:
    flags = ["--redzone", "256"]
    unguarded = [it["why"] for it in _correct(trial, flags)["not_checked"] if it["why"].startswith("the redzones")]
    require(not unguarded, f"not checked: {unguarded}")
    finding = _the_fault(_faulty(trial, flags))
    require(finding["details"]["kind"] == "redzone", f"found something else: {finding['message']}")
    require(finding["details"]["offset"] == finding["details"]["allocation"]["bytes"], "the offset is wrong")
    return str(finding["message"])


def redzone_finds_without_ptx(trial: Trial) -> str:
    report = _faulty(trial, MEMCHECK)
    require(not report["instrumentation"]["launches_checked"] and not errors(report), "the kernel has PTX")
    return redzone_finds(trial)


def guard_finds(kernel: str) -> Procedure:
    """`--guard` is silent on the correct twin. The faulty one faults, and the finding has its kernel and memory."""

    def procedure(trial: Trial) -> str:
        unguarded = [it["why"] for it in _correct(trial, GUARD)["not_checked"] if it["why"].startswith("the guard")]
        # PyTorch reads a number back through pinned memory.
        require(all("pinned memory" in why for why in unguarded), f"not checked: {unguarded}")
        finding = _the_fault(_faulty(trial, GUARD))
        require(finding["details"].get("pinned"), f"the fault is not pinned on a launch: {finding['message']}")
        given = finding["details"]["given"]
        require(any(kernel in it["kernel"] for it in given), f"{kernel} is not among {given}")
        return str(finding["message"])

    return procedure


def guard_leaves_alone(trial: Trial) -> str:
    """The program prints what it does without `--guard`."""
    trial.record_unchanged(GUARD)
    report = trial.report()
    has_evidence(report, needs_kernel=False)
    guard = report["guard"]
    require(guard["allocations"], "nothing was guarded")
    return f"{guard['allocations']} allocations guarded, for {guard['peak_extra_bytes']} bytes"


def counts_the_bytes(trial: Trial) -> str:
    """Of 250 threads that each read and write their own word."""
    (kernel,) = _correct(trial, ["--instrument", "count"])["instrumentation"]["kernels"]
    seen = (kernel["global_bytes"], kernel["opcodes"]["st"])
    require(seen == ({"read": 1000, "written": 1000}, 250), f"counted {seen}")
    return f"{kernel['instructions']} instructions, 1000 bytes each way"


def counts_the_stores(kernel: str, written: int) -> Procedure:
    """With `count` and `trace` together."""

    def procedure(trial: Trial) -> str:
        coverage = _correct(trial, ["--instrument", "count,trace"])["instrumentation"]
        seen = [it["global_bytes"]["written"] for it in coverage["kernels"] if it["name"] == kernel and it["accesses"]]
        require(seen == [written], f"{kernel} wrote {seen} bytes; not checked: {coverage['not_checked_because']}")
        return f"{kernel} wrote {written} bytes"

    return procedure


def traces_the_sectors(trial: Trial) -> str:
    """Of the same threads."""
    (kernel,) = _correct(trial, ["--instrument", "trace"])["instrumentation"]["kernels"]
    seen = sorted((it["writes"], it["requests"], it["sectors"]) for it in kernel["accesses"])
    require(seen == [(False, 8, 32), (True, 8, 32)], f"traced {seen}")
    return "8 requests and 32 sectors each way"


def _measured(printed: str) -> tuple[str, int, float]:
    """The checksum, launches and milliseconds that programs/kernel_speed.cu printed."""
    found = re.findall(r"checksum (\d+) launches (\d+) milliseconds ([\d.]+)", printed)
    require(found and float(found[0][2]) > 0, f"no time in {printed!r}")
    return found[0][0], int(found[0][1]), float(found[0][2])


def compares_speed(trial: Trial) -> str:
    """A missed target is printed, and fails nothing."""
    checksum, _, plain = _measured(trial.plain())
    checked_sum, _, checked = _measured(trial.record(MEMCHECK))
    report = _report(trial)
    require(checked_sum == checksum and not errors(report), "memcheck changed the result, or raised a false alarm")
    _all_checked(report)
    verdict = "meets" if checked / plain <= MOST_OVER_PLAIN else "MISSES"
    return f"{plain:.2f} ms; memcheck {checked / plain:.2f}x that ({verdict} {MOST_OVER_PLAIN}x)"


def times_agree(trial: Trial) -> str:
    """The device times of the measured launches fill most of the span between the program's own two events."""
    _, launches, own = _measured(trial.record(["--gpu-times"]))
    report, executions = _report(trial), trial.evidence().facts("execution")
    kernels = sorted((it["call"], it["duration"]) for it in executions if "launch" in it["work"])
    require(len(kernels) == report["summary"]["kernels"], f"only {len(kernels)} kernels have a time")
    total = sum(duration for _, duration in kernels[-launches:]) / 1e6
    require(0.5 * own <= total <= 1.05 * own, f"the times add up to {total:.2f} ms, the program's to {own:.2f} ms")
    return f"{total:.2f} ms in kernels, of the program's own {own:.2f} ms"
