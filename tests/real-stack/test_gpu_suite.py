"""The GPU suite's own logic, as far as it runs without a GPU."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
import tarfile
from collections.abc import Mapping
from pathlib import Path

import pytest

import build
import checks
import inside_kernels
import overhead
import results
from cases import CASES, PARTS, PROGRAMS, TWINS, Case
from cuvet_cli import Command, CommandError, Finished, output, run, started
from runner import Runner
from stack import CUVET, REAL_DRIVER_ENV, TOOLKIT

SUITE = build.SOURCES.parent / "run"
CLEAN = Case("driver", "clean")


def suite(out: Path, *arguments: str, env: Mapping[str, str] | None = None) -> Finished:
    return run([SUITE, "--cuvet", CUVET.path, *arguments], {"OUT": str(out), "PYTHON": sys.executable, **(env or {})})


def simulate(case: Case, folder: Path) -> str:
    runner = Runner(CUVET, "sim", {})
    return runner.run_case(case, [sys.executable, build.SOURCES / "driver_cases.py"], folder)


def test_the_driver_cases_pass_on_the_simulated_driver_and_are_saved(tmp_path: Path) -> None:
    printed = output(suite(tmp_path, "--driver", "sim", "driver/*"))
    names = [case.name for case in CASES if case.program == "driver"]
    assert f"{len(names)} passed, 0 failed, 0 missing" in printed
    assert "Yes." not in printed
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gpu-suite.tar.gz", "results.txt"]
    with tarfile.open(tmp_path / "gpu-suite.tar.gz") as archive:
        saved = set(archive.getnames())
    assert {f"gpu-suite/{name}/{file}" for name in names for file in ("trace.cuvet", "log.txt")} <= saved


def test_the_c_programs_and_their_twins_pass_on_the_simulated_driver(tmp_path: Path) -> None:
    assert f"{2 * len(TWINS)} passed, 0 failed, 0 missing" in output(suite(tmp_path, "--driver", "sim", "c/*"))


def test_the_cases_inside_kernels_pass_on_the_simulated_driver(tmp_path: Path) -> None:
    names = ["planted/tool-*", "planted/shared-store", "planted/freed-argument", "routes/from_file"]
    patterns = [*(f"memcheck/{name}" for name in names), "redzone/driver/freed_on_stream"]
    printed = output(suite(tmp_path, "--driver", "sim", *patterns))
    assert "6 passed, 0 failed, 0 missing" in printed
    assert "On 3 faults that memcheck found: compute-sanitizer was not run" in printed


def test_speed_is_judged_against_both_targets_and_needs_the_sanitizer(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    report = {"complete": True, "summary": {"kernels": 1}, "findings": []}
    coverage = {"launches_not_checked": 0, "not_checked_because": []}
    timed = "checksum 5 launches 10 milliseconds {}\n"
    answers = {
        "program": timed.format(2),
        "record": timed.format(3),
        "analyze": json.dumps({**report, "instrumentation": coverage}),
        "--tool": timed.format(60) + "========= ERROR SUMMARY: 0 errors\n",
    }

    def answer(command: Command) -> Finished:
        return subprocess.CompletedProcess(command, 0, answers[str(command[:2][-1])], "")

    trial = inside_kernels.Trial(CUVET, None, ["program"], tmp_path, answer, lambda it: started(it, {}, 1))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(checks.MissingError, match=r"1\.50x that \(MISSES 1\.3x\); .* not on PATH"):
        inside_kernels.compares_speed(trial)
    (tmp_path / "compute-sanitizer").touch(0o755)
    assert inside_kernels.compares_speed(trial).endswith("20.0x as fast as compute-sanitizer (meets 10x)")
    answers["--tool"] = "========= Error: Device not supported\n========= ERROR SUMMARY: 1 error\n"
    with pytest.raises(checks.MissingError, match="did not work"):
        inside_kernels.compares_speed(trial)


def test_a_missing_framework_is_no_pass(tmp_path: Path) -> None:
    printed = output(suite(tmp_path, "jax/clean"), statuses=(1,))
    assert "has no module jax" in printed
    assert "0 passed, 0 failed, 1 missing" in printed


def test_a_driver_with_no_device_fails(tmp_path: Path) -> None:
    printed = output(suite(tmp_path, "--out", str(tmp_path), "driver/clean", env=REAL_DRIVER_ENV), statuses=(1,))
    assert "no usable GPU (error 100)" in printed and "0 passed, 1 failed" in printed
    assert "CUDA_ERROR_NO_DEVICE" in (tmp_path / "driver/clean/log.txt").read_text()


@pytest.mark.parametrize(
    ("case", "complaint"),
    [
        (dataclasses.replace(CLEAN, finding="over-budget"), r"found \[\], expected \['over-budget'\]"),
        (Case("driver", "readback"), r"found \['readback-per-run'\], expected \[\]"),
        (dataclasses.replace(CLEAN, checks=[checks.counts(21, (1, 2 << 20), (1, 4), 2 << 20)]), "recorded 20 kernels"),
        (dataclasses.replace(CLEAN, checks=[checks.describes_the_probe]), "recorded the launches .*increment"),
        (dataclasses.replace(CLEAN, checks=[checks.loads_through_library_calls]), "saw 1 cuModuleLoadData"),
    ],
    ids=["missed", "false-alarm", "counts", "probe", "loading"],
)
def test_a_wrong_expectation_fails(tmp_path: Path, case: Case, complaint: str) -> None:
    with pytest.raises(checks.MismatchError, match=complaint):
        simulate(case, tmp_path)


def test_output_that_recording_changes_fails(tmp_path: Path) -> None:
    runner = Runner(CUVET, None, {"LD_PRELOAD": ""})
    with pytest.raises(checks.MismatchError, match="recording changed the output"):
        runner.run_case(CLEAN, ["sh", "-c", 'echo "preloaded: $LD_PRELOAD"'], tmp_path)


def test_a_time_limit_ends_a_command_and_its_children() -> None:
    with pytest.raises(CommandError, match="killed after"):
        run(["sh", "-c", "sleep 1000 & sleep 1000"], limit=0.1)


@pytest.mark.parametrize("ending", [signal.SIGALRM, signal.SIGTERM, signal.SIGKILL])
def test_a_suite_that_is_cut_short_keeps_its_results(tmp_path: Path, ending: signal.Signals) -> None:
    cutter = tmp_path / "cuvet"
    cut = f"kill -{ending:d} $PPID; {'exit' if ending == signal.SIGKILL else 'exec sleep 1000'}"
    cutter.write_text(f'#!/bin/sh\ncase "$*" in *readback*) {cut};; esac\nexec "{CUVET.path}" "$@"\n')
    cutter.chmod(0o755)
    options = ["--cuvet", str(cutter), "--driver", "sim", "--jobs", "1", "driver/*"]
    assert suite(tmp_path, *options, env={"TMPDIR": str(tmp_path)}).returncode in (1, -signal.SIGKILL)
    assert "1 passed, 0 failed, 0 missing, 5 not run" in (tmp_path / "results.txt").read_text()
    listed = run(["tar", "--list", "--file", tmp_path / "gpu-suite.tar.gz"])
    assert "gpu-suite/driver/clean/log.txt" in listed.stdout
    assert (listed.returncode == 0) == (ending != signal.SIGKILL)


def test_the_archive_keeps_its_room_for_failures(tmp_path: Path) -> None:
    rows = [results.Row(CLEAN, "pass", 0, ""), results.Row(Case("driver", "readback"), "FAIL", 0, "")]
    saved = results.Results([row.case for row in rows], "", tmp_path / "out")
    (tmp_path / "trace.cuvet").write_bytes(os.urandom(results.ROOM_IF_PASSED + 1))
    for row in rows:
        saved.add(row, tmp_path)
    saved.close()
    with tarfile.open(tmp_path / "out/gpu-suite.tar.gz") as archive:
        names = [name.removeprefix("gpu-suite/").removeprefix("driver/") for name in archive.getnames()]
    assert names == ["clean/log.txt", "readback/trace.cuvet", "readback/log.txt", "results.txt"]


def test_a_part_runs_only_its_cases(tmp_path: Path) -> None:
    assert {case.part for case in CASES} == set(PARTS)
    printed = output(suite(tmp_path, "--part", "speed", "--part", "kernels", "torch/*"), statuses=(1,))
    assert "MISSING torch/launch-bound" in printed and "0 passed, 0 failed, 1 missing" in printed


def test_a_fault_that_the_driver_accepts_is_none_only_where_the_case_says_so(tmp_path: Path) -> None:
    case = dataclasses.replace(CLEAN, finding="context-mismatch", needs_refusal=True)
    assert simulate(case, tmp_path) == "no finding; this driver accepts the call, so it is no fault"
    with pytest.raises(checks.MismatchError, match=r"expected \['context-mismatch'\]"):
        simulate(dataclasses.replace(case, scenario="out-of-bounds"), tmp_path)


def test_c_programs_link_to_the_driver_that_the_loader_takes(tmp_path: Path) -> None:
    output(suite(tmp_path, "--out", str(tmp_path), "redzone/driver/plain", env=REAL_DRIVER_ENV), statuses=(1,))
    assert "cuInit(0) gave 100" in (tmp_path / "redzone/driver/plain/log.txt").read_text()


def test_counts_are_compared_with_the_profilers_device_records() -> None:
    events = [
        {"cat": "kernel", "name": "add"},
        {"cat": "cuda_runtime", "name": "cudaLaunchKernel"},
        {"cat": "gpu_memcpy", "name": "Memcpy HtoD (Pageable -> Device)", "args": {"bytes": 64}},
        {"cat": "gpu_memcpy", "name": "Memcpy DtoH (Device -> Pinned)", "args": {"bytes": 4}},
        {"cat": "gpu_memcpy", "name": "Memcpy DtoD (Device -> Device)", "args": {"bytes": 8}},
        {"name": "process_name"},
    ]
    summary = {"kernels": 1, "htod": {"count": 1, "bytes": 64}, "dtoh": {"count": 1, "bytes": 4}}
    same = checks.Evidence([], {"summary": summary}, lambda: {"traceEvents": events})
    assert checks.agrees_with_profiler(same) == "1 kernels, 1 htod (64 B), 1 dtoh (4 B), as torch.profiler"
    with pytest.raises(checks.MismatchError, match="profiler saw 2 kernels"):
        checks.agrees_with_profiler(dataclasses.replace(same, profile=lambda: {"traceEvents": events * 2}))


def test_a_librarys_call_counts_only_if_it_succeeded_and_launched() -> None:
    def evidence(code: int, inside: str) -> checks.Evidence:
        launch = {"function": "cuLaunchKernel", "op": "launch", "code": 0, "inside": inside}
        return checks.Evidence([launch, {"function": "cublasSgemm_v2", "op": "use", "code": code}], {}, dict)

    assert checks.works_inside("cublas")(evidence(0, "cublasSgemm_v2")) == "launches inside cublasSgemm_v2"
    for wrong in (evidence(13, "cublasSgemm_v2"), evidence(0, "cusparseSpMM")):
        with pytest.raises(checks.MismatchError, match="no kernel was launched"):
            checks.works_inside("cublas")(wrong)


def test_a_slowdown_is_judged_with_its_margin() -> None:
    def judge(cuvet: float, spread: float) -> str:
        times = {"plain": [1e-3] * 8, "cuvet": [cuvet - spread, cuvet + spread] * 4, "profiler": [1.5e-3]}
        return overhead.judge(times, percent=2)

    assert judge(1.01e-3, 1e-6) == "a step takes 1000 us; cuvet adds 1.0% +- 0.1, torch.profiler 50.0%"
    with pytest.raises(checks.MismatchError, match=r"cuvet adds 3\.0%"):
        judge(1.03e-3, 1e-6)
    for cuvet in (1.01e-3, 1.03e-3):
        with pytest.raises(checks.MissingError, match="too close"):
            judge(cuvet, 2e-5)


# Its clock moves by what each way is to cost.
TAKES_TURNS = """
import os, sys, time, driver_cases, raw_driver, scenario
raw_driver.enter_primary_context()
raw_driver.launch("increment", driver_cases.allocate(4))
step = 1.5e-3 if "--profile" in sys.argv else 1.01e-3 if "CUVET_OUTPUT" in os.environ else 1e-3
spent, wait = [0.0], float(sys.argv[1])
time.perf_counter = lambda: sum(spent)
scenario.take_turns(lambda: spent.append(step), lambda: spent.append(wait))
"""


def test_turns_are_timed_in_each_way(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(overhead, "PROCESSES", 2)
    env = {"LD_LIBRARY_PATH": output(run([CUVET.path, "sim-path"])).strip(), "PYTHONPATH": str(build.SOURCES)}
    (case,) = [case for case in CASES if case.scenario == "launch-bound"]

    def measure(wait: str) -> str:
        return Runner(CUVET, None, env).run_case(case, [sys.executable, "-c", TAKES_TURNS, wait], tmp_path)

    assert measure("0") == "a step takes 1000 us; cuvet adds 1.0% +- 0.0, torch.profiler 50.0%"
    with pytest.raises(checks.MismatchError, match="not launch-bound: it waits 50%"):
        measure("0.101")
    with pytest.raises(checks.MismatchError, match="a process told ''"):
        measure("no number")


def test_every_scenario_has_a_case() -> None:
    defined = {(program.source, name) for program in PROGRAMS.values() for name in build.scenarios(program)}
    assert defined == {(PROGRAMS[case.program].source, case.scenario) for case in CASES}


def test_the_suites_ptx_assembles(tmp_path: Path) -> None:
    cubin = tmp_path / "kernels.cubin"
    output(run([TOOLKIT / "bin/ptxas", "-arch=sm_90", "-o", cubin, build.SOURCES / "kernels.ptx"]))
    assert b"wild_store" in cubin.read_bytes()
