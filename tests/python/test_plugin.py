"""`pytest --cuvet`, read back from pytest's own reports."""

import os
import subprocess
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest

from workplace import blamed_lines, doubles, set_up, simulated_driver

# The budgets are for a program, and most tests have neither a loop nor these ranges.
SETTINGS = "[budget]\nlaunches_per_run = 9\n[range.decode]\nreadbacks = 0\n[range.warmup]\nignore = true\n"


@dataclass
class Run:
    status: int
    text: str
    failures: dict[str, str]


def run_pytest(folder: Path, *arguments: str, driver: Mapping[str, str] | None = None, **variables: str) -> Run:
    report, scratch = folder / "report.xml", folder / "scratch"
    report.unlink(missing_ok=True)
    scratch.mkdir(exist_ok=True)
    driver = simulated_driver() if driver is None else driver
    environment = {**os.environ, **driver, **variables, "PYTEST_PLUGINS": "cuvet.pytest_plugin", "TMPDIR": str(scratch)}
    command = [sys.executable, "-X", "dev", "-m", "pytest", f"--junitxml={report}", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert not list(scratch.glob("cuvet*")), "no recording is left behind"
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else iter(())
    failures = {it.attrib["name"]: why.text or "" for it in cases for why in it if why.tag in ("failure", "error")}
    return Run(done.returncode, done.stdout + done.stderr, failures)


def assert_blames(run: Run, suite: str) -> None:
    blamed = blamed_lines(suite)
    assert run.status == 1 and set(run.failures) == set(blamed), run.text
    for name, (line, words) in blamed.items():
        assert words in run.failures[name], run.failures[name]
        assert name == "test_child_process" or f"test_it.py:{line}:" in run.failures[name], run.failures[name]


@pytest.mark.parametrize("workers", [[], ["-n", "2", "-k", "not without_cuda or budget"]], ids=["alone", "xdist"])
def test_a_finding_fails_the_test_that_caused_it_at_its_line(tmp_path: Path, workers: list[str]) -> None:
    set_up(tmp_path, "verdicts")
    (tmp_path / "cuvet.toml").write_text(SETTINGS)
    run = run_pytest(tmp_path, "--cuvet", *workers)
    assert_blames(run, "verdicts")
    assert ">           cuda.cuMemcpyDtoH_v2(word, data, WORD)  # <- readback-per-run" in run.text
    assert "the helper's readback" in run.failures["test_helper"]
    assert "Captured cuvet call" in run.text, "a test that fails by itself has its findings too"
    assert "cuvet/_" not in "".join(run.failures.values()), "no frame of the plugin is shown"


def test_without_the_option_nothing_changes(tmp_path: Path) -> None:
    set_up(tmp_path, "verdicts")
    run = run_pytest(tmp_path, "--strict-markers", "-k", "not busy")
    assert set(run.failures) == {"test_own_failure", "test_expected_finding"}, run.text


def test_baselines_are_kept_by_test(tmp_path: Path) -> None:
    def failed(*arguments: str, **variables: str) -> list[str]:
        return sorted(run_pytest(tmp_path, *arguments, driver=None, **variables).failures.values())

    set_up(tmp_path, "changes")
    baseline = tmp_path / "cuvet-tests.toml"
    assert run_pytest(tmp_path, "--cuvet-update-baseline", "-n", "2").status == 0
    written = baseline.read_text()
    assert len(tomllib.loads(written)["test"]) == 3
    assert run_pytest(tmp_path, "--cuvet").status == 0
    assert run_pytest(tmp_path, "--cuvet", "-k", "known", MEBIBYTES="2").status == 0
    [worse] = failed("--cuvet", COPIES="2")
    assert "1 a run in the baseline, and now 2 a run" in worse
    assert ["higher-peak" in it for it in failed("--cuvet", MEBIBYTES="2")] == [True, True]
    assert ["no-evidence" in it for it in failed("--cuvet", ON_CPU="1")] == [True, True]

    assert failed("--cuvet-update-baseline") == [] and baseline.read_text() == written
    assert failed("--cuvet-update-baseline", "-k", "known", COPIES="2") == []
    assert ["higher-peak" in it for it in failed("--cuvet", COPIES="2", MEBIBYTES="2")] == [True, True]


def test_a_run_without_cuda_is_no_pass(tmp_path: Path) -> None:
    (tmp_path / "test_it.py").write_text("def test_on_cpu(): pass\n")
    run = run_pytest(tmp_path, "--cuvet")
    assert run.status == 2 and "no test used CUDA" in run.text
    assert run_pytest(tmp_path, "--cuvet", "-k", "cpu").status == 0


def test_a_recording_that_has_stopped_is_no_pass(tmp_path: Path) -> None:
    set_up(tmp_path, "verdicts")
    run = run_pytest(tmp_path, "--cuvet", "--cuvet-record=--max-size 16KiB", "-k", "counted_once")
    assert "size limit" in run.failures["test_launches_are_counted_once"], run.text


def test_the_trace_can_be_kept_and_has_each_test_as_a_range(tmp_path: Path) -> None:
    set_up(tmp_path, "changes")
    run = run_pytest(tmp_path, "--cuvet", "-x", "--cuvet-keep", "kept.cuvet", "--cuvet-record=--driver sim", driver={})
    assert "1 failed in" in run.text
    report = subprocess.run(["cuvet", "analyze", "kept.cuvet"], cwd=tmp_path, capture_output=True, text=True)
    assert 'inside "test_it.py::test_known"' in report.stdout


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [("cuvet.toml", "[budgt]", "`budget`"), ("cuvet-tests.toml", "<<<<<<< ours", "merge conflict")],
)
def test_a_wrong_file_is_told_before_any_test_runs(tmp_path: Path, file: str, text: str, words: str) -> None:
    set_up(tmp_path, "changes")
    (tmp_path / file).write_text(text)
    run = run_pytest(tmp_path, "--cuvet")
    assert run.status == pytest.ExitCode.USAGE_ERROR and words in run.text and "Traceback" not in run.text, run.text


def test_in_pytorch_a_verdict_does_not_depend_on_the_tests_before(tmp_path: Path) -> None:
    set_up(tmp_path, "pytorch_verdicts")
    run = run_pytest(tmp_path, "--cuvet", driver=doubles())
    assert_blames(run, "pytorch_verdicts")
    assert "FindingWarning" not in run.text and "a test's pinned tensors" in run.text, run.text
    assert run_pytest(tmp_path, "--cuvet-update-baseline", "-k", "not takes", driver=doubles()).status == 0
    baselines = tomllib.loads((tmp_path / "cuvet-tests.toml").read_text())["test"]
    [loop] = baselines["test_it.py::test_item"]["loop"]
    assert loop["code"] == "for _ in range(12):" and len(loop["name"]) < 100
    grown = run_pytest(tmp_path, "--cuvet", "-k", "second or item or whole or grows", driver=doubles(), MEBIBYTES="10")
    assert list(grown.failures) == ["test_grows"] and "higher-peak" in grown.failures["test_grows"], grown.text
    assert "run `pytest --cuvet-update-baseline`" in grown.failures["test_grows"]


def test_in_pytorch_a_new_leak_fails_and_a_shared_optimizers_state_does_not(tmp_path: Path) -> None:
    set_up(tmp_path, "pytorch_changes")
    assert run_pytest(tmp_path, "--cuvet-update-baseline", driver=doubles()).status == 0
    run = run_pytest(tmp_path, "--cuvet", "-k", "not first", driver=doubles(), LEAK="1")
    assert list(run.failures) == ["test_steps"] and "error[leak]" in run.failures["test_steps"], run.text
