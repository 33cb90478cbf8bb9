"""What a PyTorch user reads: the headline, the lines under it, the help, and the views of the same loops."""

import json
from pathlib import Path

import pytest

from cuvet_cli import Command, Json, output, run
from recordings import CUVET, Recording, Recordings, line_of, on

# Written by the first release, whose loops were kernel names. They are never written again.
OLD_BASELINES = Path(__file__).resolve().parent / "baselines-1"


def related(finding: Json, role: str) -> list[Json]:
    return [it["location"] for it in finding["related"] if it["role"] == role]


def source(location: Json) -> str:
    return Path(location["file"]).read_text().splitlines()[int(location["line"]) - 1].strip()


@on("faulty-hidden")
def test_headlines_name_the_operation_and_the_loop(recording: Recording) -> None:
    [loop] = recording.report["loops"]
    assert source(loop["location"]).startswith("for ")
    ending = f" makes the host wait for the GPU in every iteration of the loop at {line_of(loop['location'])}"
    operations = {finding["message"].removesuffix(ending) for finding in recording.report["findings"]}
    assert operations >= {"`.cpu()`", "`.nonzero()`", "`.tolist()`", "indexing with a mask", "printing a tensor"}


@on("faulty-in_backward_native")
def test_a_readback_on_autograds_thread_names_its_node(recording: Recording) -> None:
    [finding] = recording.report["findings"]
    assert finding["message"].startswith("`ProdBackward0` in the backward pass")
    assert ".backward()" in source(finding["location"])


@on("hf-train", "hf-generate")
def test_each_cause_inside_a_library_is_a_finding(recording: Recording) -> None:
    readbacks = [finding for finding in recording.report["findings"] if finding["rule"] == "readback-per-run"]
    lines = {line_of(location) for finding in readbacks for location in related(finding, "in the library")}
    assert len(lines) == len(readbacks) == 2
    assert all("/transformers/" in line.file for line in lines)


@on("hf-train")
def test_an_allowance_can_name_the_librarys_line(recording: Recording, tmp_path: Path) -> None:
    config = tmp_path / "cuvet.toml"
    config.write_text('[[allow]]\nrule = "readback-per-run"\nfile = "masking_utils.py"\nreason = "no option"')
    command: Command = [CUVET.path, "check", recording.trace, "--no-baseline", "--config", config, "--format", "json"]
    findings = json.loads(output(run(command), statuses=(1,)))["findings"]
    statuses = {Path(related(it, "in the library")[0]["file"]).name: it["status"] for it in findings}
    assert (statuses["masking_utils.py"], statuses["trainer.py"]) == ("allowed", "new")


@on("meter-main")
def test_a_helpers_callers_are_shown_and_can_be_the_location(recording: Recording) -> None:
    [finding] = recording.report["findings"]
    callers = set(map(line_of, related(finding, "called")))
    report = json.loads(output(run(CUVET.analyze(recording.trace, "--library-code", "add")), statuses=(1,)))
    assert len(callers) == 2
    assert {line_of(finding["location"]) for finding in report["findings"]} == callers


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("correct-amp", ["fused=True"]),
        ("correct-loader_plain", ["pin_memory=True", "non_blocking=True"]),
        ("faulty-item", ["accumulate on the device"]),
    ],
)
def test_the_help_is_the_frameworks_fix(recordings: Recordings, case: str, words: list[str]) -> None:
    [finding] = recordings[case].report["findings"]
    assert [word for word in words if word not in finding["help"]] == []


@on("correct-adam", "correct-encoder", "correct-amp_fused", "correct-compiled", "ddp-ddp")
def test_a_clean_run_is_quiet_and_resident(recording: Recording) -> None:
    report = recording.report
    assert (report["verdict"], report["not_checked"], report["unrecorded_functions"]) == ("clean", [], [])
    assert [loop["verdict"] for loop in report["loops"] if loop["role"] == "step"] == ["resident"]


@on("faulty-eval_item", "faulty-every_other", "faulty-inference")
def test_a_loop_with_a_readback_is_not_resident(recording: Recording) -> None:
    report = json.loads(output(run(CUVET.analyze(recording.trace, "--require-resident")), statuses=(1,)))
    [finding] = report["findings"]
    assert report["not_resident"] == f"not resident: the loop at {line_of(finding['details']['loop_location'])}"


@on("occasional_leak-main")
def test_a_rare_leak_has_its_true_rate(recording: Recording) -> None:
    [finding] = recording.report["findings"]
    assert (finding["details"]["growth_per_run"], finding["details"]["runs_between_rises"]) == (round(2.6 * 2**20), 10)


@on("correct-epochs", "validation-main")
def test_stats_has_the_reports_loops(recording: Recording) -> None:
    stats = json.loads(output(run([CUVET.path, "stats", recording.trace, "--table", "loops", "--format", "json"])))
    loops = recording.report["loops"]
    assert {(it["loop"], it["runs"], it["verdict"]) for it in stats["loops"]} == {
        (it["name"], it["runs"], it["verdict"]) for it in loops
    }
    [outer] = [it["name"] for it in loops if it["role"] == "outer"]
    assert [it["parent"] for it in loops if it["role"] == "step"] == [outer, outer]


def check_against_old(recording: Recording, name: str, folder: Path) -> Command:
    # When they were written, the doubles' cuBLAS took no memory for its two handles.
    (config := folder / "cuvet.toml").write_text(f"[tolerance]\npeak = {2 * ((64 << 20) + (129 << 10))}\n")
    return CUVET.check(recording.trace, OLD_BASELINES / f"{name}.toml", f"--config={config}")


@on(*sorted(path.stem for path in OLD_BASELINES.iterdir()))
def test_a_baseline_of_version_1_passes_its_program(recording: Recording, tmp_path: Path) -> None:
    report = json.loads(output(run(check_against_old(recording, recording.case.name, tmp_path))))
    assert report["gate"]["regressions"] == []


@pytest.mark.parametrize("before", ["correct-adam", "correct-log50_mean"])
@on("faulty-item", "faulty-in_backward")
def test_a_baseline_of_version_1_fails_a_regression(recording: Recording, before: str, tmp_path: Path) -> None:
    finished = run(check_against_old(recording, before, tmp_path))
    report = json.loads(output(finished, statuses=(1,)))
    assert [it["check"] for it in report["gate"]["regressions"]] == ["more-transfers"]
