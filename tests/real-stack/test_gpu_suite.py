"""The GPU suite's own logic, as far as it runs without a GPU."""

import dataclasses
import io
import json
import os
import signal
import sys
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import pytest

import archive
import build
import checks
import inside_kernels
import overhead
import pytorch_programs
import questions
import results
import schedule
from cases import CASES, PARTS, PROGRAMS, TWINS, Case
from cuvet_cli import Command, CommandError, Finished, Json, output, run
from runner import Runner
from stack import CUVET, REAL_DRIVER_ENV, TOOLKIT
from trial import Trial

SUITE = build.SOURCES.parent / "run"
CLEAN = Case("driver", "clean")
NAMED = {case.name: case for case in CASES}


def suite(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> Finished:
    """`folder` is $OUT, and has the folder `target` that stays on the machine."""
    places = {"OUT": str(folder), "CARGO_TARGET_DIR": str(folder / "target"), "PYTHON": sys.executable}
    return run([SUITE, "--cuvet", CUVET.path, *arguments], {**places, **(env or {})})


def statuses(folder: Path) -> dict[str, str]:
    return {row["name"]: row["status"] for row in json.loads((folder / results.STATE).read_text())["rows"]}


def archived(folder: Path) -> dict[str, bytes]:
    joined = b"".join(piece.read_bytes() for piece in sorted(folder.glob(f"{archive.NAME}*")))
    with tarfile.open(fileobj=io.BytesIO(joined)) as tar:
        return {it.name.removeprefix("gpu-suite/"): file.read() for it in tar if (file := tar.extractfile(it))}


def cases_run(folder: Path) -> set[str]:
    return {name.removesuffix("/log.txt") for name in archived(folder) if name.endswith("/log.txt")}


def tampered(folder: Path, pattern: str, action: str) -> list[str]:
    """The options for a cuvet on the simulated driver that first does `action` if its arguments match."""
    script = folder / "tampered-cuvet"
    script.write_text(f'#!/bin/sh\ncase "$*" in {pattern}) {action};; esac\nexec "{CUVET.path}" "$@"\n')
    script.chmod(0o755)
    return ["--cuvet", str(script), "--driver", "sim"]


def report_of(*findings: tuple[str, str]) -> Json:
    return {"findings": [{"rule": rule, "level": level, "message": ""} for rule, level in findings]}


def simulate(case: Case, folder: Path) -> str:
    runner = Runner(CUVET, "sim", {})
    return runner.run_case(case, [sys.executable, build.SOURCES / "driver_cases.py"], folder)


def test_the_driver_cases_pass_on_the_simulated_driver_and_are_saved(tmp_path: Path) -> None:
    printed = output(suite(tmp_path, "--driver", "sim", "driver/*"))
    names = [case.name for case in CASES if case.program == "driver"]
    assert f"{len(names)} passed, 0 failed, 0 missing" in printed
    assert "unrounded sizes? Yes by driver/sizes." in printed and "wrappers? Not shown by nvcc/resolver" in printed
    assert {path.name for path in tmp_path.iterdir()} == {archive.NAME, results.STATE, results.TABLE, "target"}
    assert {f"{name}/{file}" for name in names for file in ("trace.cuvet", "log.txt")} <= archived(tmp_path).keys()


def test_the_c_programs_and_their_twins_pass_on_the_simulated_driver(tmp_path: Path) -> None:
    assert f"{2 * len(TWINS)} passed, 0 failed, 0 missing" in output(suite(tmp_path, "--driver", "sim", "c/*"))


def test_the_cases_inside_kernels_pass_on_the_simulated_driver(tmp_path: Path) -> None:
    names = ["planted/tool-*", "planted/shared-store", "planted/freed-argument", "routes/from_file"]
    patterns = [*(f"memcheck/{name}" for name in names), "redzone/driver/freed_on_stream"]
    patterns += ["host/races/read-early", "host/correct/own-handlers", "guard/driver/plain", "guard/unseen/peer"]
    patterns += ["racecheck/reduction", "initcheck/recycled"]
    printed = output(suite(tmp_path, "--driver", "sim", *patterns))
    assert "12 passed, 0 failed, 0 missing" in printed


def test_the_cases_of_tools_pass_on_the_simulated_driver(tmp_path: Path) -> None:
    printed = output(suite(tmp_path, "--driver", "sim", "tools/graph*", "tools/launches", "tools/sample"))
    assert "4 passed, 0 failed, 0 missing" in printed


def test_speed_is_a_ratio_to_the_plain_kernel(tmp_path: Path) -> None:
    report: Json = {"complete": True, "incomplete_because": [], "no_evidence": None, "verdict": "clean"}
    report |= {"summary": {"kernels": 1}, "findings": []}
    coverage = {"launches_not_checked": 0, "not_checked_because": []}
    timed = "checksum {} launches 10 milliseconds {}\n"
    answers = {"program": timed.format(5, 2), "analyze": json.dumps({**report, "instrumentation": coverage})}

    class Canned(Trial):
        def run(self, command: Command) -> Finished:
            return Finished(command, 0, answers[str(command[:2][-1])], "")

    def compare(checksum: int, milliseconds: float) -> str:
        answers["record"] = timed.format(checksum, milliseconds)
        return inside_kernels.compares_speed(Canned(CUVET, None, ["program"], [], tmp_path))

    assert compare(5, 3) == "2.00 ms; memcheck 1.50x that (MISSES 1.3x)"
    assert compare(5, 2.5) == "2.00 ms; memcheck 1.25x that (meets 1.3x)"
    with pytest.raises(checks.MismatchError, match="changed the result"):
        compare(6, 2)


def test_a_missing_framework_is_no_pass(tmp_path: Path) -> None:
    printed = output(suite(tmp_path, "jax/clean"), statuses=(1,))
    assert "has no module jax" in printed
    assert "0 passed, 0 failed, 1 missing" in printed


def test_on_a_driver_with_no_device_the_suite_stops_after_the_smoke_part(tmp_path: Path) -> None:
    parts = ["--part", "smoke", "--part", "basics", "--part", "kernels"]
    printed = output(suite(tmp_path, *parts, env=REAL_DRIVER_ENV), statuses=(1,))
    assert "no usable GPU (error 100)" in printed and "Yes by" not in printed and "No by" not in printed
    for name, status in statuses(tmp_path).items():
        assert status == ("FAIL" if NAMED[name].part == "smoke" else "NOT RUN"), name
    assert b"CUDA_ERROR_NO_DEVICE" in archived(tmp_path)["driver/records/log.txt"]
    assert b"cudaErrorNoDevice" in archived(tmp_path)["nvcc/records/log.txt"]


def test_where_recording_fails_the_questions_are_still_asked_and_a_repair_resumes(tmp_path: Path) -> None:
    names = ["driver/records", "driver/sizes", "driver/readback"]
    broken = tampered(tmp_path, "record*driver/records*", "exit 2")
    printed = output(suite(tmp_path, *broken, *names), statuses=(1,))
    assert statuses(tmp_path) == dict(zip(names, ["FAIL", "pass", "NOT RUN"], strict=True))
    assert "driver/records failed" in printed
    assert printed.index("Yes by driver/sizes") < printed.index("1 passed")
    suite(tmp_path, "--driver", "sim", "--resume", "driver/readback")
    assert cases_run(tmp_path) == {"driver/records", "driver/readback"}
    assert set(statuses(tmp_path).values()) == {"pass"}
    assert "2 passed, 1 failed" in suite(tmp_path, *broken, "--keep-going", *names).stdout


def test_only_what_failed_is_rerun_on_a_fresh_machine(tmp_path: Path) -> None:
    names, first, second = ["driver/clean", "driver/readback"], tmp_path / "first", tmp_path / "second"
    assert "1 passed, 1 failed" in suite(first, *tampered(tmp_path, "*readback*", "exit 2"), *names).stdout
    assert "1 passed, 1 failed" in suite(first, "--driver", "sim", "--resume", *names).stdout
    assert not cases_run(first)
    again = ["--rerun-failed", "--earlier", str(first / results.STATE), *names]
    assert "2 passed, 0 failed" in output(suite(second, "--driver", "sim", *again))
    assert cases_run(second) == {"driver/readback"}
    # What passed on the simulated driver has not passed on a GPU.
    assert "no results for this --driver" in suite(second, *again).stderr
    assert "cannot go on from" in suite(tmp_path / "third", "--resume").stderr


def test_the_smoke_part_asks_each_question_and_needs_no_framework() -> None:
    smoke = [case for case in CASES if case.part == "smoke"]
    assert {case.question for case in smoke} - {None} == questions.QUESTIONS.keys()
    assert not any(case.prerequisites or case.runs_alone or PROGRAMS[case.program].modules for case in smoke)
    assert {name for case in CASES for name in case.prerequisites} <= NAMED.keys()


def test_cases_start_in_the_order_of_their_risk_and_those_that_run_alone_last() -> None:
    order: list[Case] = []

    def run_one(case: Case, failed: Sequence[str]) -> bool:
        assert list(failed) == [name for name in case.prerequisites if name == "torch/records"]
        order.append(case)
        return case.name == "torch/records"

    schedule.run_in_order(CASES, 1, run_one, lambda: None)
    assert sorted(case.name for case in order) == sorted(NAMED)
    ranks = [(case.runs_alone, PARTS.index(case.part)) for case in order]
    assert ranks == sorted(ranks)


def test_a_question_is_answered_by_its_own_check_alone(tmp_path: Path) -> None:
    def ask(check: checks.Check) -> str:
        return simulate(Case("driver", "device-fault", procedure=questions.asks(check)), tmp_path)

    assert ask(checks.describes_every_launch) == "yes: all 21 launches have a name and parameters"
    with pytest.raises(checks.MismatchError, match=r"^no: no cuLibraryLoadData"):
        ask(checks.loads_through_library_calls)
    details = {"a": "yes: so", "b": "no: not so", "c": "exit status 1", "d": "yes: so"}
    assert questions.answer(details) == "No by b. Yes by a, d. Not shown by c."


def test_a_program_that_fails_only_under_cuvet_is_a_no(tmp_path: Path) -> None:
    def ask(script: str) -> str:
        procedure = questions.asks_if_it_runs(checks.initializes_through_wrappers)
        return procedure(Trial(CUVET, None, ["sh", "-c", script], [], tmp_path))

    with pytest.raises(checks.MismatchError, match=r"^no: the program runs only without cuvet"):
        ask('test -z "$CUVET_OUTPUT"')
    with pytest.raises(CommandError, match=r"^exit status 1"):
        ask("false")


def test_either_answer_of_the_driver_passes(tmp_path: Path) -> None:
    def printing(seen: object) -> Trial:
        return Trial(CUVET, None, ["echo", json.dumps(seen)], [], tmp_path)

    sizes = [{"kind": "plain", "asked": 1, "given": 512, "overrun": 0}]
    assert questions.sizes_are_unrounded(printing(sizes)).startswith("no: plain 1 as 512; 1 of 1 copies")
    launched = printing({"launch": 0, "count": 1})
    assert questions.function_is_refused(launched) == "no: the launch succeeds, and the kernel runs"


def test_a_warning_fails_a_case_only_if_it_is_missing_or_forbidden() -> None:
    warned = report_of(("failed-call", "warn"), ("leak", "warn"))
    assert checks.judge_findings(warned, set()) == "no error; also warns of failed-call; also warns of leak"
    assert checks.judge_findings(warned, {"leak"}) == "leak; also warns of failed-call"
    for report, expected, forbidden in [
        (warned, set(), {"leak"}),
        (warned, {"sync-per-run"}, set()),
        (report_of(("failed-call", "deny")), set(), set()),
    ]:
        with pytest.raises(checks.MismatchError, match="expected"):
            checks.judge_findings(report, expected, forbidden)


def test_a_refusal_that_the_program_ignores_and_a_librarys_chatter_fail_no_case(tmp_path: Path) -> None:
    script = """
import os, ctypes, driver_cases, raw_driver, scenario
def count():
    driver_cases.count()
    raw_driver.try_call("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(0))
    os.write(1, b"WARN %d" % os.getpid())
scenario.main(globals())
"""
    runner = Runner(CUVET, "sim", {"PYTHONPATH": str(build.SOURCES)})
    assert runner.run_case(CLEAN, [sys.executable, "-c", script], tmp_path) == "no error; also warns of failed-call"


def test_a_kernel_with_no_parameters_is_told_from_one_whose_layout_is_unknown() -> None:
    def check(layout: list[Json] | None) -> str:
        kernel = {"fact": "kernel", "details": {"name": "idle", "parameters": layout}}
        launch = {"function": "cuLaunchKernel", "code": 0, "args": {"name": "idle", "parameters": ""}}
        return checks.describes_every_launch(checks.Evidence(lambda: [kernel, launch], dict, dict))

    assert check([]) == "all 1 launches have a name and parameters"
    with pytest.raises(checks.MismatchError, match="1 of 1 launches lack"):
        check(None)


@pytest.mark.parametrize("script", ["import scenario; scenario.missing('no absent')", "import absent"])
def test_a_program_that_lacks_something_is_missing(tmp_path: Path, script: str) -> None:
    with pytest.raises(checks.MissingError, match=r"^(no absent|No module named 'absent')$"):
        Runner(CUVET, None, {"PYTHONPATH": str(build.SOURCES)}).run_case(
            CLEAN, [sys.executable, "-c", script], tmp_path
        )


def test_calls_are_compared_with_those_on_the_doubles() -> None:
    stored = pytorch_programs.on_doubles()
    assert stored.keys() == pytorch_programs.CASES.keys(), "docs/gpu-suite.md says how to store a new case's calls"
    there, version = stored["faulty-item"], pytorch_programs.stored_file().stem
    here = {name.replace("cuLaunchKernel", "cuLaunchKernelEx"): times for name, times in there.items()}
    assert pytorch_programs.difference(here, there) == "the same work as on the doubles"
    here["cuMemcpyDtoH_v2"] = 3
    assert pytorch_programs.difference(here, there) == "203 readbacks for 200 on the doubles"
    assert pytorch_programs.summary({"faulty-item": here}) == [
        f"Called only here ({version}), in so many of 1 programs: cuLaunchKernelEx 1, cuMemcpyDtoH_v2 1",
        f"Called only on the doubles ({version}), in so many of 1 programs: cuLaunchKernel 1",
    ]


def test_a_failed_case_tells_all_that_is_wrong(tmp_path: Path) -> None:
    with pytest.raises(checks.MismatchError, match=r"(?s)found \['readback-per-run'\].*no successful cuGraphLaunch"):
        simulate(Case("driver", "readback", None, [checks.calls("cuGraphLaunch")]), tmp_path)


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


def test_a_time_limit_holds_though_a_child_keeps_the_pipes(tmp_path: Path) -> None:
    script = f"setsid sh -c 'echo $$ >{tmp_path}/pid; exec sleep 1000' & echo so far; wait"
    with pytest.raises(CommandError, match=r"(?s)killed after.*\nso far"):
        run(["sh", "-c", script], limit=2)
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)


def test_a_command_that_hangs_may_still_write_what_it_has() -> None:
    with pytest.raises(CommandError, match=r"(?s)killed after.*\nwritten"):
        run(["sh", "-c", "trap 'echo written; exit' TERM; sleep 1000 & wait"], limit=2)


@pytest.mark.parametrize("ending", [signal.SIGALRM, signal.SIGTERM, signal.SIGKILL])
def test_a_suite_that_is_cut_short_keeps_its_results_and_resumes(tmp_path: Path, ending: signal.Signals) -> None:
    names = ["driver/clean", "driver/readback", "driver/over-budget"]
    cut = f"kill -{ending:d} $PPID; {'exit' if ending == signal.SIGKILL else 'exec sleep 1000'}"
    options = [*tampered(tmp_path, "*readback*", cut), "--jobs", "1", *names]
    assert suite(tmp_path, *options, env={"TMPDIR": str(tmp_path)}).returncode in (1, -signal.SIGKILL)
    assert "1 passed, 0 failed, 0 missing, 2 not run" in (tmp_path / "results.txt").read_text()
    listed = run(["tar", "--list", "--file", tmp_path / "gpu-suite.tar.gz"])
    assert "gpu-suite/driver/clean/log.txt" in listed.stdout
    assert (listed.returncode == 0) == (ending != signal.SIGKILL)
    assert "3 passed, 0 failed" in output(suite(tmp_path, "--driver", "sim", "--resume", *names))
    assert cases_run(tmp_path) == set(names[1:])


def test_the_suite_ends_when_its_seconds_are_over(tmp_path: Path) -> None:
    hanging = tampered(tmp_path, "record*", "exec sleep 1000")
    printed = output(suite(tmp_path, *hanging, "--seconds", "3", "driver/clean", "driver/readback"), statuses=(1,))
    assert "0 passed, 0 failed, 0 missing, 2 not run" in printed


def test_the_archive_keeps_its_room_for_pytorch_and_failures(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(archive, "PIECE_BYTES", 100_000)
    monkeypatch.setattr(results, "ROOM", 250_000)
    monkeypatch.setattr(results, "ROOM_FOR_THE_REST", 50_000)
    ended: dict[str, results.Status] = {"driver/clean": "pass", "driver/readback": "FAIL"}
    ended |= {"torch/clean": "pass", "programs/correct-adam": "pass"}
    cases, rows = [NAMED[name] for name in ended], {name: results.Row(name, it, 0, "") for name, it in ended.items()}
    folder, kept, out = tmp_path / "case", tmp_path / "kept", tmp_path / "out"
    for each in (folder, kept, out):
        each.mkdir()
    saved, trace = results.Results(cases, rows, "", None, [kept, out]), os.urandom(110_000)
    (folder / "trace.cuvet").write_bytes(trace)
    for case in cases:
        saved.add(case, rows[case.name], folder)
    saved.close()
    assert cases_run(out) == ended.keys()
    assert [name for name, it in archived(out).items() if it == trace] == [
        "driver/readback/trace.cuvet",
        "torch/clean/trace.cuvet",
    ]
    assert [piece.stat().st_size <= 100_000 for piece in out.glob(f"{archive.NAME}*")] == [True] * 3
    due = schedule.to_run(cases, results.load(out / results.STATE, None), resume=True, rerun_failed=False)
    assert [case.name for case in due] == ["programs/correct-adam"]


def test_a_part_runs_only_its_cases(tmp_path: Path) -> None:
    assert {case.part for case in CASES} == set(PARTS)
    printed = output(suite(tmp_path, "--part", "speed", "--part", "kernels", "torch/*"), statuses=(1,))
    assert "MISSING torch/launch-bound" in printed and "0 passed, 0 failed, 1 missing" in printed


def test_a_fault_that_the_driver_accepts_is_none_only_where_the_case_says_so(tmp_path: Path) -> None:
    case = dataclasses.replace(CLEAN, finding="context-mismatch", needs_refusal=True)
    assert simulate(case, tmp_path) == "no error; this driver accepts the call, so it is no fault"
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
        {"cat": "gpu_memcpy", "name": "Memcpy", "args": {"bytes": 4, "copy kind": "DtoH"}},
        {"cat": "gpu_memcpy", "name": "Memcpy DtoD (Device -> Device)", "args": {"bytes": 8}},
        {"name": "process_name"},
    ]
    summary = {"kernels": 1, "htod": {"count": 1, "bytes": 64}, "dtoh": {"count": 1, "bytes": 4}}
    same = checks.Evidence(list, lambda: {"summary": summary}, lambda: {"traceEvents": events})
    assert checks.agrees_with_profiler(same) == "1 kernels, 1 htod (64 B), 1 dtoh (4 B), as torch.profiler"
    with pytest.raises(checks.MismatchError, match="profiler saw 2 kernels"):
        checks.agrees_with_profiler(dataclasses.replace(same, profile=lambda: {"traceEvents": events * 2}))


def test_a_librarys_call_counts_only_if_it_succeeded_and_launched() -> None:
    def evidence(code: int, inside: str) -> checks.Evidence:
        launch = {"function": "cuLaunchKernel", "op": "launch", "code": 0, "inside": inside}
        return checks.Evidence(lambda: [launch, {"function": "cublasSgemm_v2", "op": "use", "code": code}], dict, dict)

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
import ctypes, os, sys, time, driver_cases, raw_driver, scenario
raw_driver.enter_primary_context()
raw_driver.call("cuMemsetD32_v2", counter := ctypes.c_uint64(driver_cases.allocate(4)), 0, ctypes.c_size_t(1))
raw_driver.launch("increment", counter.value)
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

    assert measure("0") == "a step takes 1000 us; cuvet adds 1.0% +- 0.0, torch.profiler 50.0%; no error"
    with pytest.raises(checks.MismatchError, match="not launch-bound: it waits 50%"):
        measure("0.101")
    with pytest.raises(checks.MismatchError, match="a process told ''"):
        measure("no number")


def test_every_scenario_has_a_case() -> None:
    defined = {(program.source, name) for program in PROGRAMS.values() for name in build.scenarios(program)}
    faulty_twins = {("torch_cases.py", "pinned-read-early")}
    assert defined - faulty_twins == {(PROGRAMS[case.program].source, case.scenario) for case in CASES}


def test_the_suites_ptx_assembles(tmp_path: Path) -> None:
    cubin = tmp_path / "kernels.cubin"
    output(run([TOOLKIT / "bin/ptxas", "-arch=sm_90", "-o", cubin, build.SOURCES / "kernels.ptx"]))
    assert b"wild_store" in cubin.read_bytes()
