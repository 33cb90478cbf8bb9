"""Runs the PyTorch programs of tests/doubles, and compares the calls that they make with those on the doubles.

A case passes if it gives the findings that its source marks, at their lines, no other error, and PyTorch's own peak.
cuDNN is off, and DDP and FSDP have one rank. `syncs.jsonl` beside the trace has the waits that PyTorch itself reported.

The doubles' counts are in `tests/gpu/doubles-calls/`, by PyTorch's version. A version that has none is compared
with the newest.
"""

import importlib.metadata
import json
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

DOUBLES = Path(__file__).resolve().parents[1] / "doubles"
sys.path.append(str(DOUBLES))

import program_cases  # noqa: E402
from checks import MissingError, all_hold, has_evidence, judge_findings, require  # noqa: E402
from cuvet_cli import CommandError, Json, OutOfTimeError, output  # noqa: E402
from trial import Procedure, Trial  # noqa: E402

CASES = program_cases.CASES
# For each version of PyTorch and each case, how often it called each function of the driver on the doubles.
ON_DOUBLES = Path(__file__).with_name("doubles-calls")
CALLS, PEAKS = "calls.json", "peaks.txt"

# As on the doubles, cuDNN is off, and the calls at which PyTorch itself reports a wait go to a file.
ENV = {
    "PYTHONPATH": str(DOUBLES / "startup"),
    "PYTHONWARNINGS": "always:called a synchronizing CUDA operation",
    "CUVET_TEST_SYNCS": "syncs.jsonl",
    "CUVET_TEST_PEAKS": PEAKS,
    "DDP_RANKS": "1",
    "HF_HUB_OFFLINE": "1",
}

# The runtime and its double may pick different functions for one job, so calls are compared by these kinds.
KINDS = {
    "launches": ("cuLaunchKernel", "cuLaunchCooperativeKernel"),
    "graph launches": ("cuGraphLaunch",),
    "readbacks": ("cuMemcpyDtoH",),
    "uploads": ("cuMemcpyHtoD",),
    "untyped copies": ("cuMemcpyAsync", "cuMemcpyBatch"),
    "waits": ("cuStreamSynchronize", "cuCtxSynchronize", "cuEventSynchronize"),
    "allocations": ("cuMemAlloc", "cuMemCreate", "cuMemHostAlloc"),
}

Calls = Mapping[str, int]


def _file_for_this_pytorch() -> Path:
    versions = (it.version for it in importlib.metadata.distributions(name="torch"))
    return ON_DOUBLES / f"torch-{'.'.join(next(versions, 'none').split('.')[:2])}.json"


def stored_file() -> Path:
    """That of this version of PyTorch, since versions differ by a few launches a step, or else the newest."""
    own = _file_for_this_pytorch()
    newest = max(ON_DOUBLES.iterdir(), key=lambda it: [int(part) for part in it.stem.partition("-")[2].split(".")])
    return own if own.exists() else newest


def on_doubles() -> dict[str, Calls]:
    loaded: dict[str, Calls] = json.loads(stored_file().read_text())
    return loaded


def save_on_doubles(calls: Mapping[str, Calls]) -> None:
    file = _file_for_this_pytorch()
    merged = {**(on_doubles() if file.exists() else {}), **calls}
    lines = (
        f"{json.dumps(name)}: {json.dumps(merged[name], sort_keys=True)}"
        for name in sorted(merged.keys() & CASES.keys())
    )
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def difference(here: Calls, there: Calls) -> str:
    def count(calls: Calls, kind: str) -> int:
        return sum(times for function, times in calls.items() if function.startswith(KINDS[kind]))

    pairs = {kind: (count(here, kind), count(there, kind)) for kind in KINDS}
    differing = [f"{ours} {kind} for {theirs}" for kind, (ours, theirs) in pairs.items() if ours != theirs]
    return f"{', '.join(differing)} on the doubles" if differing else "the same work as on the doubles"


def summary(calls: Mapping[str, Calls]) -> Sequence[str]:
    """The functions that only one side calls, each with the number of programs in which that is so."""
    stored = on_doubles()
    compared = [(here.keys(), stored[name].keys()) for name, here in calls.items() if name in stored]
    sides = {
        "only here": Counter(function for here, there in compared for function in sorted(here - there)),
        "only on the doubles": Counter(function for here, there in compared for function in sorted(there - here)),
    }
    return [
        f"Called {side} ({stored_file().stem}), in so many of {len(compared)} programs: "
        + (", ".join(f"{function} {times}" for function, times in functions.most_common()) or "nothing")
        for side, functions in sides.items()
        if compared
    ]


def _record(trial: Trial) -> None:
    """The programs print random numbers, so a run without cuvet tells only whose fault a failure is."""
    try:
        trial.record()
    except OutOfTimeError:
        raise
    except CommandError as error:
        whose = "fails without cuvet too" if trial.run(trial.command).returncode else "runs without cuvet"
        raise CommandError(f"the program failed, and {whose}: {error}") from None


def _compare_calls(name: str, trial: Trial) -> str:
    table = output(trial.run([trial.cuvet.path, "stats", trial.trace, "--table", "calls", "--format", "json"]))
    functions = {row["function"]: row["count"] for row in json.loads(table)["calls"]}
    calls = {function: times for function, times in functions.items() if function[:2] == "cu" and function[2].isupper()}
    (trial.folder / CALLS).write_text(json.dumps(calls))
    stored = on_doubles().get(name)
    return difference(calls, stored) if stored else f"{stored_file().name} lacks this case"


def _has_pytorchs_peak(report: Json, trial: Trial) -> str:
    seen, own = report["summary"]["peak_tensor_bytes"], max(map(int, (trial.folder / PEAKS).read_text().split()))
    require(seen == own, f"the peak in tensors is {seen} B, and PyTorch's own {own} B")
    return ""


def _at(rule: str, line: program_cases.Line) -> str:
    return f"{rule} at {line}"


def _rule_and_line(finding: Json) -> str:
    place = finding["location"] or {}
    return _at(finding["rule"], program_cases.Line.of(place.get("file") or "?", place.get("line") or 0))


def gives_its_marked_findings(name: str) -> Procedure:
    """A difference in the calls is printed, and fails nothing: it is the doubles that guess."""

    def procedure(trial: Trial) -> str:
        if name == "tensors-collected" and _file_for_this_pytorch().name == "torch-2.11.json":
            raise MissingError("this PyTorch's `save_on_cpu` waits for each copy, which is rightly a finding")
        _record(trial)
        report, marked = trial.report(), {_at(rule, line) for rule, line in CASES[name].findings()}
        return all_hold(
            lambda: judge_findings(report, marked, describe=_rule_and_line),
            lambda: _has_pytorchs_peak(report, trial),
            lambda: _compare_calls(name, trial),
            lambda: has_evidence(report),
        )

    return procedure
